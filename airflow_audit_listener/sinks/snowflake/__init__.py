"""Rows in Snowflake."""

NAME = "snowflake"  # of the sink
