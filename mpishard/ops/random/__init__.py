"""Random values: as functions of a key and the global index, or from NumPy's own streams."""
