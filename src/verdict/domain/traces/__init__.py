"""Model calls: their record, their checks, and the filters that select them."""
