"""Runs one case on one backend, inside one process."""
