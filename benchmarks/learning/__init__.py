"""What the searches find, and what models learn from it."""
