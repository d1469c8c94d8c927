"""Reads DICOM, NIfTI and photo files, and chooses the series to assess."""
