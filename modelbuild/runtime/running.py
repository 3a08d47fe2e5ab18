"""Running an artifact from its bytes."""

from importlib import import_module
from pathlib import Path

import numpy as np

from modelbuild.base.arrays import Arrays
from modelbuild.base.errors import ModelError
from modelbuild.formats.protobuf import wire
from modelbuild.runtime.manifest import Manifest
from modelbuild.runtime.program import Loader, Program, require_inputs
from modelbuild.spec.target import target_spec


def loader_of(target: str) -> Loader:
    """Imports one target's loader, so that a step is signed against no other."""
    loader: Loader = import_module(f"modelbuild.targets.{target}.loader").LOADER
    return loader


def load(path: Path, target: str) -> Program:
    try:
        if not loader_of(target).recognizes(wire.mapped(path)):
            raise ModelError(f"the file is not a whole {target_spec(target).builder} artifact")
        return loader_of(target).load(path)
    except OSError as error:
        raise ModelError(f"{error.filename or path}: {error.strerror}") from error
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error


def run_as_source(program: Program, manifest: Manifest, feeds: Arrays) -> Arrays:
    """Runs with the source model's names and layouts."""
    results = program.run(artifact_feeds(manifest, feeds))
    outputs = {port.name: port.to_source(results[port.artifact_name]) for port in manifest.outputs}
    mapped = {port.artifact_name for port in manifest.outputs}
    return outputs | {name: value for name, value in results.items() if name not in mapped}


def artifact_feeds(manifest: Manifest, feeds: Arrays) -> Arrays:
    """Returns the source model's inputs as the artifact takes them. State that is left out starts at zero."""
    feeds = manifest.with_parts(feeds)
    ports = {port.name: port for port in manifest.inputs}
    require_inputs(feeds, ports, optional=manifest.state)
    batch = next((len(value) for name, value in feeds.items() if value.ndim and ports[name].shape[:1] == (-1,)), 1)
    zeros = {
        name: np.zeros([batch if size < 0 else size for size in port.shape], port.dtype)
        for name, port in ports.items()
        if name not in feeds
    }
    return {ports[name].artifact_name: ports[name].to_artifact(value) for name, value in (feeds | zeros).items()}
