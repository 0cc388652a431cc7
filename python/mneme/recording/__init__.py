"""What `mneme record` does around the program. The recorder itself is in cpp/recorder."""
