"""How the models do on the studies that the node is sent. Imports no torch."""
