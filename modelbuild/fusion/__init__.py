"""Rules that fold and fuse the core graph, and their order."""
