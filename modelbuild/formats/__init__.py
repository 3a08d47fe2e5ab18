"""Reading and writing the bytes of file formats, with no graph."""
