import sys
from argparse import Namespace
from contextlib import closing

from ..host.config import settings
from ..reports import views
from ..sinks.snowflake.sink import SnowflakeSink
from ..sinks.snowflake.tables import Warehouse


def run(args: Namespace) -> int:
    settings().require("snowflake_table")
    warehouse = Warehouse(settings().snowflake_table)
    if not args.apply:
        statements = [*warehouse.statements(), *views.statements(warehouse)]
        print(*(f"{statement};\n" for statement in statements), sep="\n", end="", file=args.out)
        return 0
    if not settings().snowflake_conn_id:
        sys.exit("Set AIRFLOW__AUDIT__SNOWFLAKE_CONN_ID to the connection that should create them.")
    with closing(SnowflakeSink(settings())) as sink:
        sink.prepare_tables()
        for statement in (made := views.statements(warehouse)):
            sink.execute(statement)
    tables = f"{warehouse.attempts.name}, {warehouse.runs.name}"
    print(f"{tables} and {len(made)} views are ready.", file=args.out)
    return 0
