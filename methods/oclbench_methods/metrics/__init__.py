"""The built-in metrics that need the model."""
