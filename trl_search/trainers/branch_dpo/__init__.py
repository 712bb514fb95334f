"""Branch-DPO: preference training on the pairs of a search tree."""
