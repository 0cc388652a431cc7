"""What a replay's caller and its worker process share."""
