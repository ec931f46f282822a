"""The graph, and what can be read off it."""
