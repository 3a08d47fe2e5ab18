"""Running an artifact from its bytes, on whichever simulator they call for."""

from collections.abc import Mapping
from importlib import import_module
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from modelbuild import wire
from modelbuild.arrays import Arrays
from modelbuild.errors import ModelError, listing
from modelbuild.targets.manifest import Manifest, manifest_path
from modelbuild.targets.program import Program

# Each has a `simulator` module with `recognizes(content)` and `load(path)`, and with `runtime()` if that loads the
# real one. A Hexagon file is also a NetDef, so it is asked first.
_SIMULATED = ("barracuda", "onnx", "hexagon", "netdef")


def load(path: Path, target: str | None = None) -> Program:
    """The artifact at `path`, whose content tells its target. Naming the target spares importing the others."""
    try:
        content = wire.mapped(path)
        for name in [target] if target else _SIMULATED:
            simulator = import_module(f"modelbuild.targets.{name}.simulator")
            if simulator.recognizes(content):
                program: Program = simulator.load(path)
                return program
    except OSError as error:
        raise ModelError(f"{error.filename or path}: {error.strerror}") from error
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error
    raise ModelError(f"{path}: not a whole NetDef, Hexagon, Barracuda or ONNX artifact")


def real_runtime(target: str) -> str | None:
    """Name the runtime and its version, for a target whose artifacts `load` runs in that and not in a simulator."""
    simulator = import_module(f"modelbuild.targets.{target}.simulator")
    return str(simulator.runtime()) if hasattr(simulator, "runtime") else None


def run(artifact: str | PathLike[str], inputs: Mapping[str, ArrayLike], *, raw: bool = False) -> Arrays:
    path = Path(artifact)
    program = load(path)
    feeds = {name: np.asarray(value) for name, value in inputs.items()}
    return program.run(feeds) if raw else run_as_source(program, Manifest.read(manifest_path(path)), feeds)


def run_as_source(program: Program, manifest: Manifest, feeds: Arrays) -> Arrays:
    """Run with the source model's names and layouts."""
    results = program.run(artifact_feeds(manifest, feeds))
    outputs = {port.name: port.to_source(results[port.artifact_name]) for port in manifest.outputs}
    mapped = {port.artifact_name for port in manifest.outputs}
    return outputs | {name: value for name, value in results.items() if name not in mapped}


def artifact_feeds(manifest: Manifest, feeds: Arrays) -> Arrays:
    """The source model's inputs as the artifact takes them. State that is left out starts at zero."""
    feeds = manifest.with_parts(feeds)
    ports = {port.name: port for port in manifest.inputs}
    if unknown := [name for name in feeds if name not in ports]:
        raise ModelError(f"no input is called {listing(unknown)}; the inputs are {listing(ports)}")
    if missing := [name for name in ports if name not in feeds and name not in manifest.state]:
        raise ModelError(f"no value was given for the input {listing(missing)}")
    batch = next((len(value) for name, value in feeds.items() if value.ndim and ports[name].shape[:1] == (-1,)), 1)
    zeros = {
        name: np.zeros([batch if size < 0 else size for size in port.shape], port.dtype)
        for name, port in ports.items()
        if name not in feeds
    }
    return {ports[name].artifact_name: ports[name].to_artifact(value) for name, value in (feeds | zeros).items()}
