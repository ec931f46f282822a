"""The primitive `fused`: a loop over sharded arrays, with the messages that feed it."""
