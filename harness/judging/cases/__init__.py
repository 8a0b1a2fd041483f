"""Judges one case of a suite."""
