"""Finds where a program loses its own answer, on any device."""
