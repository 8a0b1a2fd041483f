"""Generates programs, judges them on a device, and shrinks those that fail."""
