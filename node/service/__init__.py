"""Starts and stops the processes and threads of a running node."""
