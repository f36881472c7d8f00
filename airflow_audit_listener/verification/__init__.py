"""Compares Snowflake with the seals and the journal."""
