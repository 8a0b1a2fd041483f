"""Judges a kernel against a reference in plain JAX, which is interpreted on the host."""
