"""Why something failed: finding the real error, and naming it. No I/O."""
