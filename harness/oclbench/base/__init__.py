"""The bottom layer: settings, specs, records and metrics. Nothing here imports torch."""
