"""The release number, which the package metadata and release provenance both read."""

__version__ = "0.1.0"
