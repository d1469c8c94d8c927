"""A patient's class from images, notes or both, with how sure it is and where it looked."""
