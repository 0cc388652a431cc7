"""Saved replacements: a verified candidate, and the launches that it may stand in for."""
