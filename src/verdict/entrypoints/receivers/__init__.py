"""HTTP routes that take records from other processes."""
