"""Reads the contours in an RTSTRUCT or a SEG, as masks on the CT that they were drawn on."""
