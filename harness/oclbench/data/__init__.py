"""Datasets as uint8 arrays in a canonical order: finding, preparing and loading them."""
