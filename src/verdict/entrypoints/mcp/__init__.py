"""A read-only MCP server, with which a coding assistant can investigate an alert."""
