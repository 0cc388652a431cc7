"""A record's memory on a device: uploading, restoring and comparing it."""
