"""Training sets: read from a table (table.py), or built from the PACS and the EHR (building.py)."""
