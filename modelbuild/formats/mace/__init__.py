"""MACE's graph and weight files."""
