"""Barracuda 3.0's CPU back ends, in NumPy.

Layouts and shapes follow the reference back end, and `portability` knows where other back ends and releases differ.
Rounding, NaN and infinities follow Burst, the default, unless another back end loses more.
"""
