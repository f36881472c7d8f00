"""What any program needs. It knows nothing of Airflow or of audits."""
