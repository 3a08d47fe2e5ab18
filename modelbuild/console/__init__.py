"""What SCons and the command line both tell users: progress, and what was built."""
