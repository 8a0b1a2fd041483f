"""Renders results and limitations tables."""
