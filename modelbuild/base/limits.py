"""Bounds on what a source model may ask for, so that a damaged or hostile file is refused quickly."""

MAX_FILE_BYTES = 2**31 - 1  # protobuf's own limit, and MACE's and Barracuda's for weights
MAX_NODES = 500_000  # after functions are inlined and loops unrolled
MAX_NESTING = 64  # functions within functions, and subgraphs
MAX_ITERATIONS = 10_000  # of one unrolled loop
MAX_FOLDED_BYTES = 2**30  # one constant computed at build time
MAX_TENSOR_ELEMENTS = 2**31 - 1  # every target indexes tensors with 32 bits
MAX_CHECKED_ELEMENTS = 2**28  # of one tensor in a check, which holds several copies of it
