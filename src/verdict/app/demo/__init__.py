"""The demo: synthetic traffic with a bad release in it."""
