"""Reads clinical English: notes, and the names of diagnoses, procedures and drugs."""
