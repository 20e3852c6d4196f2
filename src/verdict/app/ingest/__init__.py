"""The ways in which records reach a store."""
