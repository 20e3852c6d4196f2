"""What enters a store, and the rules that it passes on the way."""
