"""Fused loops, and the back ends that run them on plain blocks."""
