"""Contractions and factorisations of whole arrays."""
