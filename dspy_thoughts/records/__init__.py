"""Merge several candidates for a record field by field, by a vote or by weights learnt from gold records."""
