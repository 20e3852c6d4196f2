"""Finding and explaining changes in behaviour, once or continuously."""
