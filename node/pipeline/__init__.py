"""The steps from a received study to delivered results, and what runs them."""
