"""Runs on the target, on the standard library of Python 3.10. Only the fetching jobs use more."""
