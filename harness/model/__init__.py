"""The records that every layer shares: harnesses, dtypes, inputs, comparators, measures and results."""
