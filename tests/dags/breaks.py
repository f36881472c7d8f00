from kit import HOME, VERSION, new_dag, passes

if VERSION >= (3, 0):
    from airflow.sdk import Variable
else:
    from airflow.models import Variable

if (HOME / "broken").exists():
    raise ConnectionError(f"the vendor refused {Variable.get('vendor_api_key')}")

for name in ("breaks", "breaks_too"):
    with new_dag(name, email="vendors@example.com"):
        passes("extract")
