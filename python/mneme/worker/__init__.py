"""The process that runs recorded code, and may die of it."""
