"""Storage. The SQL is written once, over two thin drivers."""
