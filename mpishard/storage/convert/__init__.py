"""Copies arrays from one format to another."""
