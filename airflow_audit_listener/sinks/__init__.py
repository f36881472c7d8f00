"""Where events go: Snowflake, OTLP and mail."""
