"""The error of a function that is built from several primitives."""
