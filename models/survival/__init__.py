"""Overall survival from a table of facts: a fuzzy network, Cox regression and their comparators."""
