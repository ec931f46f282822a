"""Sparse matrices that are split by rows. SciPy, or CuPy's version of it, works on each block."""
