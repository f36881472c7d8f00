"""The process that runs the reconciler and the sinks."""
