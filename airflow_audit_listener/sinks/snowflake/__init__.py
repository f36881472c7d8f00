"""Rows in Snowflake."""
