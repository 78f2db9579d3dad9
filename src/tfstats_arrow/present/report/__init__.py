"""One HTML file about a database, which works offline."""
