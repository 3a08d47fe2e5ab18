"""References, metrics and reports: how far an artifact is from its source."""
