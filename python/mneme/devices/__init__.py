"""What each vendor does for a replay. Only a worker process opens a device."""
