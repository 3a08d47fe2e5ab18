"""`env.EmbedModel`."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Any

from modelbuild.plan import embedding
from modelbuild.scons.artifacts import artifact_of
from modelbuild.scons.request import BuilderCall

_WITHOUT_INCBIN = ("cl", "clang-cl", "emcc", "icl", "tcc")


def build(request: BuilderCall) -> Any:
    """It returns a C file, so that whichever builder links it compiles it with its own compiler and flags."""
    artifact = artifact_of(request)
    header = embedding.header_step(request.target, artifact)
    data = embedding.artifact_data_steps(request.target, artifact, toolchain_of(request))
    request.declare([header, *data])
    code = c_files(request, data[-1].output_paths)
    request.env.Requires(code, request.nodes(header.output_paths))
    return code


def c_files(request: BuilderCall, paths: Iterable[Path]) -> Any:
    """Returns the nodes with their one include noted, or SCons would search megabytes for more on every build."""
    nodes = request.nodes(paths)
    for node in nodes:
        node.includes = [("<", "stddef.h")]
    return nodes


def toolchain_of(request: BuilderCall) -> embedding.Toolchain:
    """Reads the call's `incbin`, and the environment's C compiler and flags."""
    incbin = request.options(embedding.OPTIONS)["incbin"]
    if incbin is None and any(
        PurePath(word).stem.lower() in _WITHOUT_INCBIN for word in request.env.subst("$CC").split()
    ):
        incbin = False
    visibilities = re.findall(r"-fvisibility=(\w+)", request.env.subst("$SHCC $SHCFLAGS $SHCCFLAGS $CPPFLAGS"))
    return embedding.Toolchain(incbin, hidden=visibilities[-1:] in (["hidden"], ["internal"]))
