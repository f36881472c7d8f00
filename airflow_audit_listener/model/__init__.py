"""The values that pass between the layers, and their ids. No I/O."""
