"""Runs a network from nnU-Net v2 as its own predictor does, without nnU-Net."""
