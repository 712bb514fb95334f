"""The loop that joins problems, strategies, engines and rewards; its record; the datasets made from it."""
