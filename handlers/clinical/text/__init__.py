"""The reader of clinical notes."""
