"""What an artifact is compared with: the user's own file in its own framework or, failing that, our reading of it."""
