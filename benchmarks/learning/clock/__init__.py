"""A task and a model that are small enough for many seeds."""
