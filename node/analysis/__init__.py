"""Turns images, a chart and models into a `StudyResult`."""
