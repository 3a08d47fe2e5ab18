"""Runs a Hexagon artifact as nnlib would, and refuses what nnlib refuses or computes wrongly."""
