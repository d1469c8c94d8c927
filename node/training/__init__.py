"""Reads cohort tables and files, prepares them as serving does, and hands arrays to models."""
