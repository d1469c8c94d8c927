"""Finds the larynx and the mandible in a CT, or says that they are not there."""
