"""`ShardedArray` and the functions on it, written once over the primitives."""
