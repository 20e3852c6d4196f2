"""The records of observability products, as their APIs and exports lay them out."""
