"""Evaluators and aggregators: modules that own their settings, tuning space and saved state."""
