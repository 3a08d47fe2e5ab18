"""The Hexagon DSP target: MACE models whose operators are those of Qualcomm's nnlib."""
