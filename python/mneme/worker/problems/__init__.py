"""Makes harder problems from a record: other values, scalars, launches and addresses."""
