"""Hold a whole tuning to its cap."""
