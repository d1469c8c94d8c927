"""The installed models, the evidence for each, and their approval."""
