"""What a running node serves over HTTP."""
