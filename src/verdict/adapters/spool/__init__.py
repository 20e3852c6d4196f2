"""Spools: folders of files in which records wait to be shipped to a collector or stored."""
