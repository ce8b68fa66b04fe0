"""Tune a search whose answers are records: which models to ask, in what order, whom to trust, and when to stop."""
