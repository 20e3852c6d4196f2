"""Previewing and importing the histories that coding agents keep on this machine."""
