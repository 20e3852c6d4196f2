"""The composition root: the only code that picks adapters.

Each module builds the use cases of one capability over a store, so that an entrypoint loads only what it uses.
"""
