"""Use cases, shared by the command line, the API, the pages and the SDK."""
