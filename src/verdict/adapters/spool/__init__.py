"""Records in local files, and their way from there to a collector."""
