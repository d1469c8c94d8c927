"""Overall survival, from the record alone."""
