"""What the radiologist sees: the SR, the summary page and the heatmaps."""
