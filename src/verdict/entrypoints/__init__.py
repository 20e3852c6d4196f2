"""Ways in: each decodes a request, calls a use case and renders the answer."""
