"""Turns one patient's FHIR resources into the entries of a `Chart`."""
