"""What all kinds of model share."""
