"""A toy source format: a line `chain SIZE`, then one operator on each line, applied to a vector in turn."""
