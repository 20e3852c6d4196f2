"""Reading other tools' exports and APIs, one module for each tool."""
