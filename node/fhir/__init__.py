"""The clinical record, read over FHIR R4."""
