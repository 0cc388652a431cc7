"""Writes a recorded launch in forms that need no Mneme."""
