"""The evidence for a model, and the decision that rests on it. Imports no torch."""
