"""Training sets from the archive and the record."""
