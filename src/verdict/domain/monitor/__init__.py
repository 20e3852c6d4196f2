"""The live monitor: repeated looks at new traffic, with a bounded chance of ever raising a false alarm."""
