"""The slow ways to a more accurate quantized model, for one that misses its limits.

`gates` lets equalisation reach activations, `rounding` rounds weights adaptively, `ranges` clips activations and
`biases` removes the mean error. `search` fits them to samples, which gives other numbers on another CPU. Its result is
a `Tuning`, which a lock stores, and which is applied with exact arithmetic.
"""
