"""Decides which destination may get which result, sends it, and withdraws it."""
