"""Reading, matching and linting limitations tables."""
