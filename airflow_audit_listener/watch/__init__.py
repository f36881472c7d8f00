"""Opens and resolves the kinds of incident that no failure announces. One module for each."""
