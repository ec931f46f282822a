"""Profiles, traces, and what a rank can find out about its surroundings."""
