"""A kernel's signature: the names and types of its parameters, and the types of its globals."""
