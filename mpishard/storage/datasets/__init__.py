"""Whole xarray datasets. The ranks run `primitives.py`, which alone does without xarray."""
