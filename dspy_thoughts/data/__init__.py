"""Data files as rows, rows as typed examples, splits, and labelled states."""
