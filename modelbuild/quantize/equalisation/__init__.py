"""Cross-layer equalisation: a gain for each channel, put into the layer before it and taken out by the layers after.

One scale serves all of a tensor's channels, so a quiet channel beside a loud one gets few levels; the same goes for the
rows and columns of a weight. Gains change neither the model's outputs nor its operators. `ties` finds which channels
must share a gain, `sensitivity` how much each channel matters, and `noise` the gains with the least rounding error.
`smoothing` does the same for a transformer's layers, which lie apart.
"""

from modelbuild.quantize.equalisation.rescaling import equalise
from modelbuild.quantize.equalisation.smoothing import smooth

__all__ = ["equalise", "smooth"]
