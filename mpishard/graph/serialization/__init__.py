"""Programs as JSON. docs/jit.md describes the format."""
