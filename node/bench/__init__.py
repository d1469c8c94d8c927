"""`hyoid bench`: Hyoid's speed and memory, beside its peers'."""
