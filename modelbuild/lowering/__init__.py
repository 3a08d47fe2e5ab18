"""Exact rewrites and the layout pass, shared by the targets."""
