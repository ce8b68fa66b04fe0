"""An evaluator's value: log-probabilities, verdicts, ballots, batches, calibration and the cascade."""
