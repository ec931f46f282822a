"""Buffers on the host and on GPUs, and their pool."""
