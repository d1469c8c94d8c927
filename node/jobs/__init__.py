"""The work that a node does on its studies: analysis, EHR polling and retention."""
