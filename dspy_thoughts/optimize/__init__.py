"""`ThoughtTuner`: label states, compile each role, calibrate, tune the settings, and report."""
