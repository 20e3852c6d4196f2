"""Each importer is a generator that yields entries, and reasons for skipping."""
