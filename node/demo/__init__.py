"""Phantoms and stand-in peers that show the whole loop on one machine."""
