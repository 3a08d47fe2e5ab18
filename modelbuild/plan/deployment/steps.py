"""The steps that build a deployment file's models."""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from modelbuild.base.errors import ModelError, errors_in
from modelbuild.base.frozen import frozen
from modelbuild.base.mentions import Language
from modelbuild.base.messages import redacted
from modelbuild.plan.artifact import Artifact
from modelbuild.plan.artifact_paths import ArtifactPaths
from modelbuild.plan.catalog import TARGETS
from modelbuild.plan.deployment.description import (
    DEFAULT_NET,
    FROM_NHWC,
    DeclaredTensor,
    DeployedModel,
    DeployedNet,
    Deployment,
    File,
    describe,
)
from modelbuild.plan.embedding import Toolchain, data_steps
from modelbuild.plan.markers import GENERATED_TEXT, marked
from modelbuild.plan.pipeline import MODEL_OPTIONS, plan_artifact, steps_of, target_options
from modelbuild.plan.step import Files, Product, Step, publish
from modelbuild.spec.options import Values, resolve

_HEADERS = "include/mace/public"  # where apps built on MACE's own output include them from
_FACTORY = "mace_engine_factory"
_DEFAULT_INPUT_RANGE = [-1, 1]  # MACE's
_FILE_NAME = re.compile(r".+\.\w{1,12}")


@dataclass
class Plan:
    """`steps` is everything, in an order that it can run in."""

    steps: list[Step] = field(default_factory=list)
    artifacts: list[Artifact] = field(default_factory=list)  # the models that are one plain net
    files: list[Path] = field(default_factory=list)  # every model's .pb and .data
    downloads: list[Path] = field(default_factory=list)
    code: list[Path] = field(default_factory=list)  # to compile into the app, in the code format
    headers: list[Path] = field(default_factory=list)


@frozen
class Places:
    file: Path  # the deployment file
    top: Path  # where the build runs
    folder: Path  # for what the user gets
    work: Path  # for intermediates
    downloads: Path


@errors_in(Language.KEYS)
def plan(places: Places, toolchain: Toolchain) -> Plan:
    try:
        deployment = describe(places.file.read_bytes())
        planner = _Planner(places)
        layouts = [planner.model(model) for model in deployment.models]
    except OSError as error:
        raise ModelError(f"{places.file}: {error.strerror}") from None
    except ModelError as error:
        raise ModelError(f"{places.file.name}: {error}") from None
    if deployment.graph_as_code:
        planner.code(deployment, layouts, toolchain)
    return replace(planner.plan, steps=[replace(step, language=Language.KEYS) for step in planner.plan.steps])


class _Planner:
    def __init__(self, places: Places) -> None:
        self._places = places
        self.plan = Plan()

    def model(self, model: DeployedModel) -> ArtifactPaths:
        published = ArtifactPaths(self._places.folder / model.name / "model" / model.name, TARGETS["netdef"].suffixes)
        work, (first, *others) = self._places.work / model.name, model.nets
        self.plan.files += published.files
        if not others and first.name == DEFAULT_NET and all(t.alias == t.name for t in (*first.inputs, *first.outputs)):
            self.plan.artifacts.append(self._net(first, published.stem, work))
            return published
        parts = [
            self._net(net, work / f"net{index}", work / "staged", is_part=True) for index, net in enumerate(model.nets)
        ]
        self._chain(model, parts, replace(published, stem=work / "chained" / model.name), published)
        return published

    def code(self, deployment: Deployment, layouts: Sequence[ArtifactPaths], toolchain: Toolchain) -> None:
        for model, layout in zip(deployment.models, layouts, strict=True):
            files = layout.files if deployment.weights_as_code else layout.files[:1]
            code = self._places.folder / model.name / "code" / f"{model.name}.c"
            self.plan.steps += data_steps(code, f"mace_{model.name}", files, toolchain)
            self.plan.code.append(code)
        # A model's header must not hide MACE's own, or the factory's, which defines all that it would.
        names = [model.name for model in deployment.models if model.name.lower() not in ("mace", _FACTORY)]
        self.plan.headers = [self._places.folder / _HEADERS / f"{name}.h" for name in (_FACTORY, *names)]
        checksums = {
            model.name: ",".join(file.sha256 or "" for file in model.nets[0].sources) for model in deployment.models
        }
        options = {"checksums": checksums, "weights_as_code": deployment.weights_as_code}
        headers: Files = {"header": self.plan.headers[0], "model_headers": tuple(self.plan.headers[1:])}
        markers = marked(GENERATED_TEXT, *self.plan.headers)
        self.plan.steps.append(Step("Embed", "deployment.factory", {}, headers, options, markers=markers))

    def _net(self, net: DeployedNet, stem: Path, work: Path, *, is_part: bool = False) -> Artifact:
        target, sources = TARGETS[net.target], [self._local(file) for file in net.sources]
        samples = self._samples(net, work / f"{stem.name}.samples.npz")
        given = {
            **net.options,
            "inputs": {tensor.name: net.source_shape(tensor) for tensor in net.inputs},
            "outputs": [tensor.name for tensor in net.outputs],
            "ranges": net.ranges and self._local(net.ranges),
            "samples": samples,
            "check": None if net.min_cosine is None else {"min_cosine": net.min_cosine},
        }
        options = resolve({**target_options(target), **MODEL_OPTIONS}, given, lambda path: [path])
        planned = plan_artifact(target, stem, sources, options, work)
        gate = Step(
            "Check",
            "deployment.conformance",
            {
                "sources": tuple(sources),
                "files": planned.staged.files,
                "manifest": planned.staged.manifest,
                "samples": samples,
                "expected": tuple(map(self._local, net.validation_outputs)),
            },
            {"verdict": planned.staged.beside(".conforms")},
            {
                "target": net.target,
                "checksums": [file.sha256 for file in net.sources],
                "inputs": _described(net, net.inputs),
                "outputs": _described(net, net.outputs),
                "min_cosine": net.min_cosine,
                "notes": net.notes,
            },
            subject=self._places.file,
        )
        images = {t.name: net.source_shape(t) for t in (*net.inputs, *net.outputs) if net.source_order(t) == FROM_NHWC}
        added: dict[str, Values] = {
            "frontend": {"taken_for_nhwc": [] if net.states_formats else [tensor.name for tensor in net.inputs]},
            "emit": {"images": images},
            "quantize": {"default_input_range": _DEFAULT_INPUT_RANGE},
        }
        planned = replace(planned, gates=(gate,), stage_options=added, is_part=is_part)
        self.plan.steps += steps_of(planned)
        return planned

    def _samples(self, net: DeployedNet, samples: Path) -> Path | None:
        if not net.validation_inputs:
            return None
        files = {"data": tuple(map(self._local, net.validation_inputs))}
        options = {"inputs": _described(net, net.inputs)}
        self.plan.steps.append(
            Step("Reference", "deployment.samples", files, {"samples": samples}, options, subject=self._places.file)
        )
        return samples

    def _chain(
        self, model: DeployedModel, artifacts: Sequence[Artifact], staged: ArtifactPaths, published: ArtifactPaths
    ) -> None:
        def whole(layout: ArtifactPaths) -> tuple[Path, ...]:
            return (*layout.files, layout.manifest, layout.report)

        parts = [artifact.published for artifact in artifacts]
        nets = [
            {"name": net.name, "inputs": _aliases(net.inputs), "outputs": _aliases(net.outputs)} for net in model.nets
        ]
        chain = Step(
            "NetDef",
            "deployment.chain",
            {
                "graphs": tuple(part.files[0] for part in parts),
                "weights": tuple(part.files[1] for part in parts),
                "manifests": tuple(part.manifest for part in parts),
                "reports": tuple(part.report for part in parts),
            },
            {"files": staged.files, "manifest": staged.manifest, "report": staged.report},
            {
                "nets": nets,
                "inputs": model.inputs,
                "outputs": model.outputs,
                "targets": [net.target for net in model.nets],
            },
            subject=self._places.file,
        )
        product = Product(published.files, tuple(path for part in artifacts for path in part.sources), published.report)
        copies = dict(zip(whole(staged), whole(published), strict=True))
        self.plan.steps += [chain, publish(copies, published.markers, product=product)]

    def _local(self, file: File) -> Path:
        """MACE reads a path from where it runs. One that is there beside the deployment file is taken first."""
        if not file.is_remote:
            if scheme := re.match(r"[\w+.-]{2,}(?=://)", file.location):
                raise ModelError(f"a URL starts with {scheme[0]}://, expected http:// or https://")
            location = Path(file.location.replace("\\", "/"))
            with suppress(RuntimeError):  # a name may start with a tilde and be no user's
                location = location.expanduser()
            beside, from_top = (
                Path(os.path.normpath(base / location)) for base in (self._places.file.parent, self._places.top)
            )
            return from_top if from_top.exists() and not beside.exists() else beside
        return self._downloaded(file)

    def _downloaded(self, file: File) -> Path:
        """Any part of a URL may be a token, so only the file's name is shown, signed or kept."""
        try:
            url = urlsplit(file.location)
        except ValueError:
            raise ModelError(f"{redacted(file.location)!r} is not a URL: the host is malformed") from None
        named = _FILE_NAME.fullmatch(url.path.rpartition("/")[2].partition(";")[0])
        name = re.sub(r"[^\w.-]", "_", named[0], flags=re.ASCII).strip(".") if named else "download"
        folder = file.sha256 or hashlib.sha256(os.fsencode(file.location)).hexdigest()
        path = self._places.downloads / folder[:16] / name
        if path not in self.plan.downloads:
            step = Step("Download", "deployment.download", {}, {"file": path}, {"sha256": file.sha256})
            self.plan.steps.append(replace(step, secrets={"url": file.location}, volatile=not file.sha256))
            self.plan.downloads.append(path)
        return path


def _described(net: DeployedNet, tensors: Sequence[DeclaredTensor]) -> list[dict[str, Any]]:
    return [{**asdict(tensor), "source_order": net.source_order(tensor)} for tensor in tensors]


def _aliases(tensors: Sequence[DeclaredTensor]) -> dict[str, str]:
    return {tensor.name: tensor.alias for tensor in tensors}
