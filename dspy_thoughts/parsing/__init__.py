"""Read numbers, options and lists from replies. A value counts only if all the text around it is harmless."""
