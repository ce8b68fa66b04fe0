"""How a reply becomes a score: scales, calibration, and the features of a generator's call."""
