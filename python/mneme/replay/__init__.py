"""The caller's side of a replay, which starts workers and turns their answers into results."""
