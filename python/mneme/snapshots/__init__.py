"""The memory of one launch, and the rules by which two copies of it are compared."""
