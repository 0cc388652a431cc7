"""What a worker finds out beyond whether the bytes match."""
