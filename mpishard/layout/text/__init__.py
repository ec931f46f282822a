"""Shardings from and to XLA's and MLIR's text."""
