"""Reward functions, and the one object that runs them."""
