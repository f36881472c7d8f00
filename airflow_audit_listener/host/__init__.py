"""The only code that knows Airflow's internals and versions."""
