"""Compares Hyoid with its peers: `python -m scripts.benchmarks`. It builds on node/bench."""
