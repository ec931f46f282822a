"""Primitives, and the one door through which they are called. Knows nothing of `ShardedArray`."""
