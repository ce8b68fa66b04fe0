"""A search as a tree in a terminal, as Mermaid, and as a page."""
