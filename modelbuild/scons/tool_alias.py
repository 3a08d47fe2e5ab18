"""Installed as `SCons/Tool/modelbuild.py`, where SCons looks for a tool of that name."""

from modelbuild import exists, generate

__all__ = ["exists", "generate"]
