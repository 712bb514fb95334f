"""What a run stores: its settings, its problems and its log."""
