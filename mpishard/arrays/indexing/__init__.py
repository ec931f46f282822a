"""What `x[...]` means."""
