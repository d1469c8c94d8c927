"""What every handler takes and gives. Imports no torch."""
