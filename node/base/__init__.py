"""What every other package uses: logs, limits, HTTP and child processes."""
