"""Requests and sessions, as they are read: lists with totals, a waterfall and a transcript."""
