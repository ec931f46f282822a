"""Primitives, and `bind`, through which they are called. Knows nothing of `ShardedArray`."""
