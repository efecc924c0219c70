"""Figures, at the width of a column or of the text of a two-column paper."""
