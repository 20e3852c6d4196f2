"""Synthetic traffic of a shop's support assistant, for trying Verdict without data of your own."""
