"""Models that choose among classes."""
