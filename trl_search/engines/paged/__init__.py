"""Continuous batching over a paged key-value cache, inside transformers' own models."""
