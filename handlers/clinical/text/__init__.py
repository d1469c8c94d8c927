"""Reads treatment, distant spread and TNM from English notes. Start at `reader.read_text`."""
