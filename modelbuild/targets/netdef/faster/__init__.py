"""Other forms of a node that compute the same numbers on MACE's float CPU kernels, and the choice among them."""
