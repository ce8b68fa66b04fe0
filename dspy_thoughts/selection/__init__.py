"""Choosing among answers: which are equal, how they are counted, and when a vote can stop."""
