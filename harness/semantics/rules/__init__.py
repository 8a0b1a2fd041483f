"""One rule a primitive. Each module lists its own in `RULES`."""
