"""Several loops in one pass over memory, fed by one message from each neighbour."""
