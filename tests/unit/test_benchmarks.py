"""CI does not run the benchmarks, so a move in the package could break them unseen."""

import re
from pathlib import Path
from pkgutil import resolve_name

IMPORT = re.compile(r"^from (airflow_audit_listener\S*) import (.+)", re.MULTILINE)


def test_what_the_benchmarks_import_is_there():
    scripts = (Path(__file__).parents[2] / "benchmarks").rglob("*.py")
    imports = [found for script in scripts for found in IMPORT.findall(script.read_text())]
    assert imports
    for module, names in imports:
        for name in names.split(", "):
            resolve_name(f"{module}.{name}")
