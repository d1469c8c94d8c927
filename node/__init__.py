"""Everything that touches the hospital."""
