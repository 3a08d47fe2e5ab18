"""Protocol buffers, without generated code."""
