"""`ShardedArray`, and what all functions on it are written with."""
