"""Hyoid's own segmenter: how it is planned from a cohort, trained and run."""
