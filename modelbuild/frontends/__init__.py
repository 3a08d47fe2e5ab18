"""Source formats, read into the core graph."""
