"""The DSPy modules and baselines, and the one client through which they call a model."""
