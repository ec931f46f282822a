"""Loops over elements, eager and fused: the scalar operations, the engine and its back ends."""
