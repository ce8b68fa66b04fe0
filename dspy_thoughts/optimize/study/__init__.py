"""Tune the settings with Optuna."""
