"""Near-copies: of test problems, across a split, and of what a model was trained on."""
