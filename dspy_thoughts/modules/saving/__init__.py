"""Save, load and identify programs."""
