"""Writes a lowered, channels-last graph as the tensors and operators of a LiteRT subgraph."""
