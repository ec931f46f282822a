"""Sharding rules, and the one routine that applies any of them."""
