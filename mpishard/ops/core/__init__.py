"""What a primitive is, and how it is called."""
