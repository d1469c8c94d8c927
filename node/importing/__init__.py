"""`hyoid models import`: converts a model from another framework into a bundle."""
