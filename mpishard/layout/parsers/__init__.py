"""The grammars of XLA's and MLIR's text."""
