import sys
from argparse import Namespace
from contextlib import closing

from ..host.config import settings
from ..host.secrets import describe
from ..reports import views
from ..sinks.snowflake.session import DENIED
from ..sinks.snowflake.sink import OWED, SnowflakeSink
from ..sinks.snowflake.tables import Warehouse

_NO_COSTS = (
    "pipeline_costs was left out, since the role cannot read SNOWFLAKE.ACCOUNT_USAGE. To have it, "
    "GRANT DATABASE ROLE snowflake.usage_viewer TO the role, and run this again."
)


def run(args: Namespace) -> int:
    settings().require("snowflake_table")
    warehouse = Warehouse(settings().snowflake_table)
    if not args.apply:
        statements = [*warehouse.statements(), *views.statements(warehouse), views.costs(warehouse)]
        print(*(f"{statement};\n" for statement in statements), sep="\n", end="", file=args.out)
        return 0
    if not settings().snowflake_conn_id:
        sys.exit("Set AIRFLOW__AUDIT__SNOWFLAKE_CONN_ID to the connection that should create them.")
    with closing(SnowflakeSink(settings())) as sink:
        sink.prepare_tables()
        if sink.owed:  # the views read those columns and tables
            sys.exit("\n".join([f"No view was changed. {OWED}", *(f"{one};" for one in sink.owed)]))
        for statement in (made := views.statements(warehouse)):
            sink.session.execute(statement)
        try:
            sink.session.execute(views.costs(warehouse))
            made.append("pipeline_costs")
        except Exception as error:
            if getattr(error, "errno", None) not in DENIED:
                raise
            print(_NO_COSTS, describe(error), file=args.out)
    tables = ", ".join(table.name for table in warehouse.tables.values())
    print(f"{tables} and {len(made)} views are ready.", file=args.out)
    return 0
