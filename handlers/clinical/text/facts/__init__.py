"""Reads the facts about a head-and-neck cancer from a note or a pathology report."""
