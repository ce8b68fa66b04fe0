"""Models: the embedded engine, the compact adapter, model strings and prices."""
