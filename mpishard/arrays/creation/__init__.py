"""NumPy's functions that make arrays, with `sharding=` and `like=` to say where those lie."""
