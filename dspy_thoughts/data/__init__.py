"""Data files as `datasets`, rows as typed examples, splits, and labelled states."""
