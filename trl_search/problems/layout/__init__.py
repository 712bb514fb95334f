"""Which of a source's columns make up a problem, and what their values mean."""
