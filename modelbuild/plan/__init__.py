"""The options that users give, and the steps that follow from them, as plain data.

SCons and the command line both carry out these plans, which is why they write the same bytes. Nothing here imports
more than the standard library.
"""
