"""The peers: the same work done with the libraries' own tools, and none of Hyoid's tuning."""
