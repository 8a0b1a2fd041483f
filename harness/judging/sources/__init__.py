"""Judges a program that is kept as source, as generated and shrunk ones are."""
