"""What is derived from a run's record: datasets, statistics, the card and the report, and their upload."""
