"""What the model is asked: each role's DSPy signature, derived from the user's."""
