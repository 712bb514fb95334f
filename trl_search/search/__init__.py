"""Trees, and the strategies that grow them. No torch and no I/O."""
