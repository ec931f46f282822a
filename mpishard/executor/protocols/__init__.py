"""Exchanges that no schedule describes, since only the run tells what they carry."""
