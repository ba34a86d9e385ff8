"""Parameters: their types, their declaration in a notebook, and their files."""
