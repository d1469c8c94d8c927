"""Images in patient coordinates, and the views that models take of them."""
