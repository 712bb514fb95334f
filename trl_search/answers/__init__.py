"""Find the final answer of a solution and judge it."""
