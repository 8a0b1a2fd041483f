"""Groups the new failures of runs by the primitive or dtype that explains them."""
