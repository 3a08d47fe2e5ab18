"""MACE's deployment files: reading one, and the steps that build what it describes."""
