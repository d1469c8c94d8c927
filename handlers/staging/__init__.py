"""Stage of a known throat cancer, from the CT and the notes that came before it."""
