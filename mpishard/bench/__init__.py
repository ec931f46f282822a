"""Benchmark cases, each beside its hand-written mpi4py baseline."""
