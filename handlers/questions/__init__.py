"""One module for each clinical question."""
