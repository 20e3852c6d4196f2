"""Looking for change inside a chat export, with no store."""
