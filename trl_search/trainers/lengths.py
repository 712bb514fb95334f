"""TRL cuts sequences at 1,024 tokens by default, which would take the final answer off a long solution."""


class DefaultLength(int):
    """TRL's default `max_length`, told apart from the same number that a user has set."""
