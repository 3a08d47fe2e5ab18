"""The steps that only a MACE deployment file needs."""
