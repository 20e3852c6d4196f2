"""Live monitors: previewing and activating policies, running them, and reading what they found."""
