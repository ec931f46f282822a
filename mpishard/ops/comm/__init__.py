"""Primitives that only move data."""
