"""The kinds of model: how each is loaded and how it assesses a case."""
