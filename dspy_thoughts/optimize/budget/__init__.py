"""Enforce the budget of a whole tuning."""
