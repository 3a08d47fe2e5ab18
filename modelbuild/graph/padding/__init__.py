"""Tensors whose length along one axis depends on the data, such as the boxes that NonMaxSuppression keeps.

The core graph has static shapes, so such a tensor is padded to its largest size, beside a count of its real entries.
While a model is read it is a `Padded`, and its shape is a `Sizes`. `PaddingBuilder` follows both through the core
operators, and refuses a node whose result the padding would change. A reader sees the padded size in `dims`, so only
those that a frontend registers with `Readers.padded` or `Readers.allow_padding` are given such a tensor.
"""
