"""AdaSTaR: a model trains on its own right solutions."""
