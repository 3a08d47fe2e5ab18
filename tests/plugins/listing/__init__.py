"""A toy target: a list of elementwise operators, as JSON."""
