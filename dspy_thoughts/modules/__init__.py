"""The DSPy modules and baselines, and the one door through which they call a model."""
