"""The ways into Verdict. Each decodes a request, calls a use case and renders the answer."""
