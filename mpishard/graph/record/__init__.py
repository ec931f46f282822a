"""The recorder, which writes calls down and runs them when a value is needed."""
