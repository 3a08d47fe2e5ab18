"""The SCons tool: builders that turn plans into nodes and actions. It imports no package but SCons."""
