"""Readers of chat exports. Each turns one entry into a conversation."""
