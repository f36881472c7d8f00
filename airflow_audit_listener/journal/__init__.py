"""Our tables in the metadata database: the outbox, and the embedded audit table."""
