"""The templates of the cards that describe a run on the Hub."""
