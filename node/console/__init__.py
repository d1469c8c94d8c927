"""The web console, and the health and metrics endpoints. Start reading at server.py."""
