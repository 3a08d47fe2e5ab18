"""TensorFlow's operators in core operators. Attributes default as in TensorFlow, since SavedModels omit defaults."""

from modelbuild.frontends.tensorflow.readers import (  # noqa: F401 - importing them fills the table
    arithmetic,
    blocks,
    convolution,
    fused,
    indexing,
    lists,
    movement,
    normalization,
    products,
    quantization,
    randomness,
    recurrent,
    reductions,
    resizing,
    sampling,
    sources,
    spectra,
)
