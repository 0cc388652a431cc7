"""The caller's side of a replay: the engine, its clients, and the verdict."""
