"""The ways to run a step: each cuts a rank's part into rounds of messages."""
