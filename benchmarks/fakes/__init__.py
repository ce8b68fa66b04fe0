"""Scripted models and a mock server, for the tests and the benchmarks. None of them is a real model."""
