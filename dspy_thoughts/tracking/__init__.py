"""The MLflow integration. No other package imports MLflow."""
