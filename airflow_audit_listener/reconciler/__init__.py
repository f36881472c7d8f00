"""The only writer of events: compares Airflow's tables with the journal, run by run."""
