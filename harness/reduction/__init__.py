"""Shrinks a failure, and writes it as a script."""
