"""What a launch's arguments are: their values, and the arrays that their pointers lead to."""
