"""The chart as types, and the clinical rules: staging, treatment timing, spread and notes."""
