"""Tables with one call a row (CSV, TSV or flat JSON Lines), as people really save them."""
