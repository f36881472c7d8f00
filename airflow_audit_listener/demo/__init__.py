"""Example DAGs, and the OTLP and SMTP receivers that the demo and the tests use."""
