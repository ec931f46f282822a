"""Runs schedules, on MPI or in threads, on host or GPU buffers. Knows nothing of what an array means."""
