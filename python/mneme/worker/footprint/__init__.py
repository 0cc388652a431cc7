"""Finds out which bytes the recorded kernel reads and writes."""
