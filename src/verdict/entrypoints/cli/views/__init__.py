"""Results, printed for a person. Commands import these only when they run."""
