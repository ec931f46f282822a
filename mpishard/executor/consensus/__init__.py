"""How ranks agree on small values and errors, and compare their calls."""
