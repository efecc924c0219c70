"""Fair tuning: the same budget for every method, on held-out training data and on seeds of its own."""
