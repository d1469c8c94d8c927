"""`hyoid bench`: times Hyoid on this server. scripts/benchmarks compares it with its peers."""
