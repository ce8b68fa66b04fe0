"""Label states by the final metric, with one file for each kind of search."""
