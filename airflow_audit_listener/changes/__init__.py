"""Who changed what. Triggers, marks and clears are found with their runs, by the reconciler."""
