"""Models that estimate survival."""
