"""Networks that outline structures in a CT, with the preparation that each was trained on."""
