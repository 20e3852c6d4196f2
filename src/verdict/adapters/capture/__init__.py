"""Turns an application's calls through the providers' SDKs into traces.

`call.py` and `streams.py` are the one lifecycle. A translator in `providers` reads one API's messages, and
`stainless.py` and the `*_hooks.py` modules know where each SDK can be wrapped.
"""
