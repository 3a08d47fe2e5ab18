"""Running an artifact from its bytes."""

from importlib import import_module
from pathlib import Path

import numpy as np

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import ModelError
from modelbuild.formats.protobuf import wire
from modelbuild.runtime.manifest import Manifest, Port
from modelbuild.runtime.program import Loader, Program, require_inputs
from modelbuild.spec.target import target_spec


def loader_of(target: str) -> Loader:
    """Imports one target's loader, so that a step is signed against no other."""
    loader: Loader = import_module(f"modelbuild.targets.{target}.loader").LOADER
    return loader


def load(path: Path, target: str, signature: str | None = None) -> Program:
    loader, builder = loader_of(target), target_spec(target).builder
    try:
        if not loader.recognizes(wire.mapped(path)):
            raise ModelError(f"the file is not a whole {builder} artifact")
        if signature is None:
            return loader.load(path)
        if not loader.load_signature:
            raise ModelError(f"the signature {signature!r} was asked for, but {builder} artifacts have none")
        return loader.load_signature(path, signature)
    except OSError as error:
        raise ModelError(f"{error.filename or path}: {error.strerror}") from error
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error


def run_as_source(program: Program, manifest: Manifest, feeds: Arrays) -> Arrays:
    """Runs with the source model's names and layouts. A padded output is trimmed to its real entries."""
    results = program.run(artifact_feeds(manifest, feeds))
    outputs = {port.name: _trimmed(port, results) for port in manifest.source_outputs}
    mapped = {port.artifact_name for port in manifest.outputs}
    return outputs | {name: value for name, value in results.items() if name not in mapped}


def _trimmed(port: Port, results: Arrays) -> Array:
    tensor = port.to_source(results[port.artifact_name])
    if not port.valid:
        return tensor
    return tensor.take(range(int(results[port.valid.artifact_name].item())), port.valid.axis)


def artifact_feeds(manifest: Manifest, feeds: Arrays) -> Arrays:
    """Returns the source model's inputs as the artifact takes them. State that is left out starts at zero."""
    feeds = manifest.with_parts(feeds)
    ports = {port.name: port for port in manifest.inputs}
    feeds = {name: value for name, value in feeds.items() if value.size or name in ports}  # an empty input is no port
    require_inputs(feeds, ports, optional=manifest.state)
    batch = next((len(value) for name, value in feeds.items() if value.ndim and ports[name].shape[:1] == (-1,)), 1)
    zeros = {
        name: np.zeros([batch if size < 0 else size for size in port.shape], port.dtype)
        for name, port in ports.items()
        if name not in feeds
    }
    return {ports[name].artifact_name: ports[name].to_artifact(value) for name, value in (feeds | zeros).items()}
