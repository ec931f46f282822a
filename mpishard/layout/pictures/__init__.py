"""Pictures of who owns what."""
