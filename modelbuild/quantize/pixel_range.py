"""The numbers that `preprocess` makes of pixels. Samples and ranges must describe the same inputs as it does."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError
from modelbuild.base.mentions import mention
from modelbuild.graph import Graph

_WHITE = 255
_WIDEST = 4  # times the pixels' range: such a range leaves them 6 of its 8 bits
# The least share of the pixels' range that an input's range must hold. Dark pictures may fill little of it.
_LEAST_MEASURED, _LEAST_DECLARED = 1 / 16, 2 / 3


class PixelRange(NamedTuple):
    """The least and the greatest number that an image can put in a model's input."""

    name: str
    low: float
    high: float

    @classmethod
    def of(cls, graph: Graph, preprocess: Mapping[str, Any] | None) -> Self | None:
        """Returns None unless `preprocess` says how pixels are scaled, and the graph has one float input for them."""
        inputs = [value for value in graph.feeds if value.label not in graph.state]
        if not preprocess or preprocess.keys().isdisjoint(("mean", "scale")) or [v.is_float for v in inputs] != [True]:
            return None
        mean, scale = np.ravel(preprocess.get("mean", 0)), np.ravel(preprocess.get("scale", 1))
        if mean.size != scale.size and min(mean.size, scale.size) > 1:
            found = f"{mean.size} values of mean and {scale.size} of scale"
            raise ModelError(f"{mention('preprocess')} has {found}, expected as many")
        ends = (np.array([[0], [_WHITE]]) - mean) * scale
        return cls(inputs[0].label, float(ends.min()), float(ends.max()))

    def require_prepared(self, sample: Array, where: str) -> None:
        """Refuses an array that holds raw pixels, or lies far outside the range."""
        low, high, width = float(sample.min()), float(sample.max()), self.high - self.low
        is_raw = low >= 0 and self.high + 1 < high <= _WHITE and bool((sample == np.rint(sample)).all())
        if is_raw or low < self.low - width or high > self.high + width:
            raise ModelError(
                f"{where} holds {'raw pixels' if is_raw else 'numbers'} from {low:g} to {high:g}, but {self._gives}. "
                "Arrays are fed as they are, so save them already preprocessed, or give the images themselves."
            )

    def require_held_by(self, low: float, high: float, *, measured: bool) -> None:
        """Refuses a uint8 range for the input that would clip the pixels, or leave them few of its steps."""
        width, held = self.high - self.low, min(high, self.high) - max(low, self.low)
        if high - low > _WIDEST * width or held < (_LEAST_MEASURED if measured else _LEAST_DECLARED) * width:
            raise ModelError(
                f"the input {self.name!r} has the range {low:g} to {high:g}, but {self._gives}. The manifest passes "
                "the preprocessing on to the app, so correct whichever does not describe the app's inputs."
            )

    @property
    def _gives(self) -> str:
        return f"{mention('preprocess')} gives numbers from {self.low:g} to {self.high:g}"
