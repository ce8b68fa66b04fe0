"""Labelled states for each role: from an oracle, from rollouts against the final metric, or from the user."""
