"""Commands that fail, in families that are easy to confuse. The groups are model-labelled.

Each family maps the name of a fault to commands that fail because of it. $A and $B are two HTTP
services, $PG is a PostgreSQL database, and `dbt` runs the project below.
"""

from textwrap import dedent


def py(source, *args):
    return f"cat > job.py <<'EOF'\n{dedent(source).strip()}\nEOF\npython job.py {' '.join(args)}"


def each(source, *args):
    return [py(source, one) for one in args]


def psql(*statements):
    return [f'psql "$PG" -c "{one}"' for one in statements]


def psycopg(*statements):
    source = """
        import os, psycopg2
        def step_{}(cursor):
            cursor.execute({!r})
        step_{}(psycopg2.connect(os.environ["PG"]).cursor())
    """
    return [py(source.format(n, one, n)) for n, one in enumerate(statements)]


def dbt(*arguments):
    return [f"dbt {one}" for one in arguments]


GET = """
    import sys, requests
    requests.get(sys.argv[1], timeout=float((sys.argv[2:] or [9])[0])).raise_for_status()
"""
LOOK_UP = """
    import sys
    def {}(order):
        print("order", order["id"])
        return order[{!r}]
    {}({{"id": sys.argv[1]}})
"""
CONNECT = "import socket, sys\nsocket.create_connection((sys.argv[1], int(sys.argv[2])), 5)"
SHARD = "import sys, uuid\nn = int(sys.argv[1])\nraise {}"
WRAPPED = """
    import sys
    def load():
        {}
    try:
        load()
    except Exception as error:
        raise RuntimeError(f"batch {{sys.argv[1]}} failed"){}
"""
GROUP = """
    import asyncio, sys
    async def fetch(n):
        raise {}
    async def main():
        async with asyncio.TaskGroup() as group:
            for n in range(int(sys.argv[1])):
                group.create_task(fetch(n))
    asyncio.run(main())
"""
SQLITE = "import sqlite3\ndb = sqlite3.connect(':memory:')\ndb.executescript({!r})"
DUCK = "import duckdb\nduckdb.execute({!r})"
USERS = "CREATE TABLE users (email TEXT UNIQUE, age INT NOT NULL CHECK (age > 0));"


def insert_twice(email):
    return f"INSERT INTO users VALUES ('{email}', 3), ('{email}', 4)"


FAMILIES = {
    "look-ups": {
        "no price": each(LOOK_UP.format("total", "price", "total"), "17", "9042"),
        "no currency": each(LOOK_UP.format("total", "currency", "total"), "17", "3"),
        "no price elsewhere": each(LOOK_UP.format("refund", "price", "refund"), "17"),
    },
    "imports": {
        "no pandas2": [py("import pandas2"), py("def main():\n    import pandas2\nmain()")],
        "no boto9": [py("import boto9")],
        "bad syntax": [py("print('a'"), py("import os\n\nprint('a'")],
    },
    "conversions": {
        "not an int": each("import sys\nint(sys.argv[1])", "n/a", "twelve", "1.5"),
        "not a float": each("import sys\nfloat(sys.argv[1])", "none", "1,5"),
        "not a date": each(
            "import sys, datetime\ndatetime.datetime.strptime(sys.argv[1], '%Y-%m-%d')",
            "yesterday",
            "31/01/2027",
        ),
    },
    "files": {
        "no orders": each(
            "import sys\nopen(f'/data/orders/{sys.argv[1]}.csv')", "2027-01-01", "2027-01-02"
        ),
        "no rates": each("import sys\nopen(f'/data/rates/{sys.argv[1]}.csv')", "2027-01-01"),
        "no scratch file": 2
        * [py("import tempfile\nopen(tempfile.mkdtemp(dir='.') + '/out.bin')")],
    },
    "shards": {
        "shard down": each(
            SHARD.format('ConnectionError(f"shard {n} at 10.0.{n}.{n * 7}:5432 is down")'),
            *"12345678",
        ),
        "shard read-only": each(
            SHARD.format('ConnectionError(f"shard {n} at 10.0.{n}.{n * 7}:5432 is read-only")'),
            *"12",
        ),
    },
    "ids": {
        "job rejected": each(
            SHARD.format('RuntimeError(f"job {uuid.uuid4()} was rejected")'), *"123"
        ),
        "job expired": each(
            SHARD.format('RuntimeError(f"job {uuid.uuid4().hex} expired")'), *"123"
        ),
        "stale handle": each(
            SHARD.format('RuntimeError(f"stale {object()} of worker-{n}")'), *"12"
        ),
    },
    "wrappers": {
        "zero": [
            py(WRAPPED.format("1 / 0", " from error"), "1"),
            py(WRAPPED.format("1 / 0", ""), "2"),
        ],
        "none": each(WRAPPED.format("None.upper()", " from error"), "1", "3"),
        "index": each(WRAPPED.format("[][0]", ""), "1"),
    },
    "groups": {
        "denied": each(GROUP.format("PermissionError('bucket denied')"), "1", "3"),
        "no key": each(GROUP.format("KeyError('price')"), "1", "2"),
    },
    "requests": {
        "A 404": each(GET, "$A/orders/17/404", "$A/orders/90412/404?page=3"),
        "A 500": each(GET, "$A/orders/17/500", "$A/orders/18/500"),
        "B 500": each(GET, "$B/orders/17/500"),
    },
    "more requests": {
        "A 429": each(GET, "$A/v2/users/ann/429", "$A/v2/users/ben/429"),
        "B 429": each(GET, "$B/v2/users/ann/429"),
        "A 401": each(GET, "$A/v2/users/ann/401"),
        "A slow": [py(GET, "$A/slow/1/0", "0.2"), py(GET, "$A/slow/2/0", "0.3")],
    },
    "sockets": {
        "refused": each(CONNECT, "127.0.0.2 $CLOSED", "127.0.0.3 $CLOSED", "127.0.0.4 $CLOSED"),
        "bad port": each(CONNECT, "127.0.0.1 http"),
    },
    "curl": {
        "A 404": ["curl -fsS $A/files/1/404", "curl -f $A/files/2/404"],
        "A 503": ["curl -fsS $A/files/1/503", "set -x; curl -fsS -o out $A/files/77/503"],
        "B 503": ["curl -fsS $B/files/1/503"],
    },
    "curl with no answer": {
        "refused": [f"curl -sS http://127.0.0.{n}:$CLOSED/health" for n in (2, 3, 4)],
        "timed out": [f"curl -sS -m 0.{n} $A/slow/{n}/0" for n in (2, 3)],
    },
    "commands": {
        "no gsutil9": ["gsutil9 cp a b", "echo start\ndate\ngsutil9 ls"],
        "no spark-submit9": ["spark-submit9 job.py"],
        "not executable": ["touch run.sh; ./run.sh", "touch run.sh\n./run.sh --full"],
    },
    "shell": {
        "no BUCKET": ["set -u; echo $BUCKET", "set -u\necho a\necho $BUCKET/x"],
        "no REGION": ["set -u; echo $REGION"],
        "no folder": ["cd /data/in/20270101", "cd /data/in/20270102"],
        "bad syntax": ["if true; then echo a; done"],
    },
    "exits": {
        "too few rows": [
            f"echo checking; echo 'only {n} rows, wanted 100'; exit 3" for n in (4, 71)
        ],
        "locked": [
            f"echo 'ERROR: lock held by pid {n}'; echo 'cleaning up'; exit 1" for n in (81, 4410)
        ],
        "no licence": ["echo 'ERROR: licence expired'; echo 'cleaning up'; exit 1"],
        "silent 4": ["exit 4"],
        "silent 5": ["exit 5"],
    },
    "utilities": {
        "cp": [f"cp /data/export_{n}.csv ." for n in (20270101, 20270102)],
        "tar": ["echo junk > a.tgz; tar xzf a.tgz", "echo other junk > a.tgz; tar tzf a.tgz"],
        "mkdir": ["mkdir /proc/out"],
        "killed": ["python -c 'import os; os.kill(os.getpid(), 9)'; exit $?"] * 2,
    },
    "psql tables": {
        "no invoices": psql("SELECT 1 FROM invoices", "DELETE FROM invoices WHERE id = 4"),
        "no payments": psql("SELECT 1 FROM payments"),
        "no stage1": psql("TRUNCATE stage1"),
        "no stage2": [
            *psql("TRUNCATE stage2"),
            "echo 'SELECT 1; TABLE stage2' > q.sql; psql \"$PG\" -v ON_ERROR_STOP=1 -f q.sql",
        ],
    },
    "psql values": {
        "same email": psql(insert_twice("ann@example.com"), insert_twice("ben")),
        "no age": psql(
            "INSERT INTO users VALUES ('ann', NULL)", "INSERT INTO users VALUES ('ben')"
        ),
        "age not a number": psql(
            "INSERT INTO users VALUES ('a', 'old')", "INSERT INTO users VALUES ('b', 'young')"
        ),
    },
    "psycopg tables": {
        "no ledger": psycopg("SELECT * FROM ledger", "UPDATE ledger SET a = 1"),
        "no accounts": psycopg("SELECT * FROM accounts"),
        "no column": psycopg("SELECT city FROM users", "SELECT 1 FROM users WHERE city = 'Oslo'"),
    },
    "psycopg values": {
        "same email": psycopg(insert_twice("cy@example.com"), insert_twice("dee")),
        "bad age": psycopg(
            "INSERT INTO users VALUES ('cy', -1)", "INSERT INTO users VALUES ('dee', 0)"
        ),
        "not a date": psycopg("SELECT 'soon'::date", "SELECT 'never'::date"),
    },
    "sqlite": {
        "no t1": [py(SQLITE.format(one)) for one in ("SELECT * FROM t1", "DELETE FROM t1")],
        "no t2": [py(SQLITE.format("SELECT * FROM t2"))],
        "same email": [py(SQLITE.format(USERS + insert_twice(one))) for one in ("eve", "fay")],
    },
    "duckdb": {
        "no sales": [py(DUCK.format(one)) for one in ("FROM sales", "SELECT count(*) FROM sales")],
        "same email": [py(DUCK.format(USERS + insert_twice(one))) for one in ("gil", "hal")],
        "not a number": [py(DUCK.format(f"SELECT '{one}'::INT")) for one in ("many", "few")],
    },
    "dbt models": {
        "orders": dbt("run -s orders", "build -s orders fine"),
        "refunds": dbt("run -s refunds"),
        "amounts": dbt("run -s amounts --vars 'v: free'", "run -s amounts --vars 'v: cheap'"),
    },
    "dbt tests": {
        "null ids": dbt("build -s people --vars 'n: 2'", "build -s people --vars 'n: 1'"),
        "double ids": dbt("build -s places --vars 'n: 3'", "build -s places --vars 'n: 5'"),
    },
    "dbt projects": {
        "bad macro": dbt("run -s templated", "compile -s templated"),
        "bad target": dbt("run -t prod", "build -t prod"),
        "bad ref": ["echo \"SELECT 1 FROM {{ ref('gone') }}\" > models/late.sql; dbt run"],
    },
    "noise": {
        "retried, then no key": [
            py(
                "import logging, sys\ntry:\n    1 / 0\nexcept Exception:\n"
                "    logging.exception('retry')\n{}['token']"
            ),
            py("{}['token']") + " || { echo 'job failed'; exit 1; }",
        ],
        "warned, then no command": [py("1 / 0") + "\nupload9 out.csv", "upload9 x"],
        "assertion": each(
            "import sys\nassert not sys.argv[1], f'{sys.argv[1]} rows differ'", "4", "1200"
        ),
    },
}

DBT_PROJECT = {
    "dbt_project.yml": "name: shop\nprofile: shop\nflags: {send_anonymous_usage_stats: false}",
    "profiles.yml": "shop: {target: dev, outputs: {dev: {type: duckdb, path: shop.duckdb}}}",
    "models/fine.sql": "SELECT 1 AS id",
    "models/orders.sql": "SELECT * FROM raw_orders",
    "models/refunds.sql": "SELECT nope FROM (SELECT 1 AS id)",
    "models/amounts.sql": "{{ config(materialized='table') }} SELECT '{{ var('v', 1) }}'::INT AS n",
    "models/people.sql": "SELECT NULL AS id FROM range({{ var('n', 1) }})",
    "models/places.sql": "SELECT range // 2 AS id FROM range(2 * {{ var('n', 1) }})",
    "models/templated.sql": "SELECT {{ no_such_macro() }}",
    "models/schema.yml": "models:\n- {name: people, columns: [{name: id, tests: [not_null]}]}\n"
    "- {name: places, columns: [{name: id, tests: [unique]}]}",
}
