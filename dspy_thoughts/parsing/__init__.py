"""Read numbers, options and lists from replies. Code reads a value with markup and a unit, and a model the rest."""
