"""The questions that the audit rows answer, each defined once as SQL in `sql/`."""
