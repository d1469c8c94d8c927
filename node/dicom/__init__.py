"""DICOM on the network and in files."""
