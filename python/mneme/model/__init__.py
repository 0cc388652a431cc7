"""The types that a replay is made of, and the messages between its two processes."""
