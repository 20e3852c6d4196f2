"""The dashboard: server-drawn pages that htmx makes quicker, and that work without it."""
