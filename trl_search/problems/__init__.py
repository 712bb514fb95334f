"""Rows in any usual shape become problems, and problems become prompts."""
