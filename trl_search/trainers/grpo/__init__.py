"""`SearchGRPOTrainer`."""
