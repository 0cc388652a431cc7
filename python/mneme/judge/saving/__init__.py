"""Makes a replacement out of a verified candidate."""
