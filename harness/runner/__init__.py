"""Runs many cases in processes that may die."""
