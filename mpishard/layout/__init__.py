"""Which rank holds which part of an array. Pure: no MPI, no data."""
