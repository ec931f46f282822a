"""Moves bytes between ranks, by MPI or in threads, and watches the waits."""
