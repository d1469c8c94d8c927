"""Networks, training and bundles. Knows arrays and tables; never DICOM, FHIR or sockets."""
