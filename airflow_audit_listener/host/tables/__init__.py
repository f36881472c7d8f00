"""Airflow's tables, read into snapshots."""
