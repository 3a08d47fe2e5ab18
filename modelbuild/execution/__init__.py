"""Carrying out steps: signing them, finding them in a cache, and running them here, in a worker or on a cluster.

SCons imports this package on every build. So it needs only the standard library, and leaves even the slower parts of
that until a step runs.
"""
