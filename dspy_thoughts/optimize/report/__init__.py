"""Test the tuned program on held-out problems, and report it."""

from dspy_thoughts.optimize.report.report import Report, RoleReport

__all__ = ["Report", "RoleReport"]
