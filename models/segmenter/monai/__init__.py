"""Runs the segmenters that came as a MONAI bundle or an ONNX file."""
