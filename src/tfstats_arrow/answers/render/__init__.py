"""This package renders results for people: in a terminal, as HTML, and as a Chrome trace."""
