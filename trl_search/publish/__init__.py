"""What a run shows to others."""
