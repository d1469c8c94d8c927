"""Judges a classifier on patients that it has not seen."""
