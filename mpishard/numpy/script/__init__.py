"""Runs an unchanged script on rank 0, with `mpishard.numpy` in the place of `numpy`."""
