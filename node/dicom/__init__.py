"""The DICOM network: associations, DICOMweb and TLS."""
