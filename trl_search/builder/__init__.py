"""Runs that are kept in a folder: building, filtering and evaluating."""
