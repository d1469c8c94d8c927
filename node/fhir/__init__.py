"""Reads a patient's chart from the EHR over FHIR R4. Start at `chart.read_chart`."""
