"""The code that the manual shows, taken from its own text."""

import re

from tests.support.checking import source
from tests.support.graphs import weights
from tests.support.project import CHECKOUT


def snippets(page, language, heading=None):
    """The fenced blocks of one language on a page of docs/, or under one of its second-level headings."""
    text = (CHECKOUT / "docs" / page).read_text(encoding="utf-8")
    if heading:
        (text,) = [section for section in text.split("\n## ") if section.startswith(f"{heading}\n")]
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def face_model(path, batch=1):
    """The model that the snippets expect. `scores` is neither the first output nor the last by name."""
    outputs = f"float[{batch},4,8,6] sizes, float[{batch},5] scores, float[{batch},4,8,6] boxes"
    text = f"""(float[{batch},3,8,6] image) => ({outputs}) {{
        features = Conv<pads=[1,1,1,1]>(image, filters)
        sizes = Relu(features)
        boxes = Sigmoid(features)
        flat = Flatten(sizes)
        scores = Gemm(flat, dense)
    }}"""
    return source(path, text, filters=weights(4, 3, 3, 3) / 4, dense=weights(192, 5) / 10)
