"""How a source format or a target describes itself.

SCons reads every spec on every build, so a spec imports only this package and the standard library.
"""
