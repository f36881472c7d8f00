"""Notices as letters, through the transport that Airflow has."""
