"""From a core graph to a NetDef.

`legalize` brings the graph inside what the operator functions take. Those add MACE operators to a `NetBuilder`, which
settles types, layouts and placement. `writing` then names everything and makes the bytes.
"""
