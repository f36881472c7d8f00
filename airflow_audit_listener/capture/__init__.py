"""What runs inside Airflow's own processes: a task's hand-over, and hints."""
