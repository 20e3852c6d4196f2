"""Models that judge, and the files that configure them."""
