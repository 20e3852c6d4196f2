"""Reads the providers' requests and replies, for capture, imports and judges alike. It imports no SDK."""
