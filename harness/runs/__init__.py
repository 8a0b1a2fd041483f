"""Runs, checks and campaigns, from their options to their results."""
