"""The records that enter a store, and how they are sanitized and merged on the way."""
