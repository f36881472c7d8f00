"""The `airflow-audit` command: one module for each subcommand, imported when it is called."""
