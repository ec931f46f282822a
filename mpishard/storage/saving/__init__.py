"""Turns what a user saves into what a format stores, without changing what anything means."""
