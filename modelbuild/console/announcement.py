"""The line that tells users what a step has put in place. It reads only sizes and the check file, so it is quick."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Self

from modelbuild.base.amounts import file_size, sample_count
from modelbuild.base.messages import displayable, shown
from modelbuild.execution.digest_cache import DigestCache
from modelbuild.execution.inputs import files_of_model
from modelbuild.plan.step import Product, Step


class Figures(NamedTuple):
    """What is said of an artifact. The fields are keys of `convert --json`."""

    bytes: int  # of the files that the runtime loads
    source_bytes: int  # with external weights
    check: Mapping[str, Any] | None  # the check file

    @classmethod
    def of(cls, product: Product, digest_cache: DigestCache) -> Self:
        sources = {file for source in product.sources for file in files_of_model(source, digest_cache)}
        size, source_size = (sum(f.stat().st_size for f in files if f.is_file()) for files in (product.files, sources))
        return cls(size, source_size, json.loads(product.report.read_bytes()) if product.report else None)

    def __str__(self) -> str:
        sizes = f"{file_size(self.bytes)} (source {file_size(self.source_bytes)})"
        checked = [*_accuracy(self.check), _checked_on(self.check)] if self.check else ["not checked"]
        return ", ".join([sizes, *checked])


def announcement(step: Step, digest_cache: DigestCache) -> str:
    """Returns the line for a step that has just succeeded, or "" if it wrote neither an artifact nor a lock."""
    if step.precious:
        return displayable(f"Wrote {shown(step.output_paths[0])}, to keep in version control\n")
    if step.product:
        with suppress(FileNotFoundError):  # another build is replacing the files, and will tell of them
            return displayable(f"Built {shown(step.product.files[0])}: {Figures.of(step.product, digest_cache)}\n")
    return ""


def _accuracy(check: Mapping[str, Any]) -> Iterator[str]:
    """Yields the worst of each figure, among the outputs for which it means something."""
    outputs = [output for output in check["outputs"].values() if "max_error" in output]
    floats = [output for output in outputs if not output.get("labels")]
    if floats:
        error = max(output["max_error"] for output in floats)
        yield f"max error {error:.1e}" if error else "max error 0"
    if floats and "min_cosine" in check["limits"]:
        yield f"cosine {min(output['cosine'] for output in floats):.4f}"
    top1 = [output["top1_agreement"] for output in floats if output["top1_agreement"] is not None]
    if top1 and check["samples"]["origin"] != "random":  # noise belongs to no class
        yield f"top-1 agreement {_percent(min(top1))}"
    if equal := [output["cosine"] for output in outputs if output.get("labels")]:
        yield f"{_percent(min(equal))} of integers equal"


def _percent(share: float) -> str:
    """Only full agreement reads as 100%."""
    return "100%" if share == 1 else f"{min(share, 0.999):.1%}"


def _checked_on(check: Mapping[str, Any]) -> str:
    checked = "only shapes checked" if check["shapes_only"] else "weakly checked" if check["weak"] else "checked"
    kind, name = check["ran_on"]["kind"], check["ran_on"]["description"]
    where = {"simulator": "in the simulator", "runner": f"by `{name}`"}.get(kind, f"in {name}")
    return f"{checked} on {sample_count(check['samples'])} {where}"
