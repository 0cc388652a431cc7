"""Finds the launches for which a candidate agrees with the recorded kernel."""
