"""What `modelbuild inspect` finds out about a source model, whether or not it can be converted."""
