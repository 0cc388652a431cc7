"""Runs a recorded launch in a worker process, at the recorded addresses."""
