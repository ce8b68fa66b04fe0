"""Metrics, intervals, scores on a data set, and the evaluator's report."""
