"""A CNN that pools a stack of slices to one answer a patient, and shows where it looked."""
