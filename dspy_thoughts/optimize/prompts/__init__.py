"""Compile each role's prompt on its labelled states, choose among the candidates, and calibrate."""
