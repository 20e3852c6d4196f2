"""Turns an application's calls through the providers' SDKs into traces.

`stainless.py` and the `*_hooks.py` modules wrap each SDK. `call.py` and `streams.py` follow a call from its
start to its end, and a translator in `providers` reads its request and reply.
"""
