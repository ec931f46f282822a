"""Factorisations of a matrix that no rank holds whole, in block-cyclic panels."""
