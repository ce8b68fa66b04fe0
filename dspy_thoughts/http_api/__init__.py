"""A search over HTTP."""
