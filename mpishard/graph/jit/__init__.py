"""The public face of this floor: `jit` and `Program`."""
