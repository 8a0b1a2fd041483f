"""Judges whole programs: each equation alone, and then all of them compiled together."""
