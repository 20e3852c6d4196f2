"""Agent runs, turns and tools as an application opens them."""
