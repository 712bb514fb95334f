"""The one loop that samples and grades rollouts for a strategy."""
