"""Generates programs."""
