"""Searches for the fastest verified configuration of one recorded launch."""
