"""Airflow's live objects and services: operators, hooks, logs, mail, logins."""
