"""Classifies a patient from images, notes or both, with probabilities and heatmaps."""
