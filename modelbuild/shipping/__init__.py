"""Finished artifacts on their way into an app: as code to link, and as release archives."""
