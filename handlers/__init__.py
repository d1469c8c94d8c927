"""One module a clinical question, and the contract that they share."""
