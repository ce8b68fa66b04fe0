"""Thought graphs, budgets, tasks and strategies. Nothing here knows DSPy or a model."""
