"""`env.EmbedModel`."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Any

from modelbuild.plan import embedding
from modelbuild.scons.artifacts import artifact_of
from modelbuild.scons.builder_call import BuilderCall

_WITHOUT_INCBIN = ("cl", "clang-cl", "emcc", "icl", "tcc")


def build(call: BuilderCall) -> Any:
    """It returns a C file, so that whichever builder links it compiles it with its own compiler and flags."""
    artifact = artifact_of(call)
    header = embedding.header_step(call.target, artifact)
    data = embedding.artifact_data_steps(call.target, artifact, toolchain_of(call))
    call.declare([header, *data])
    code = c_files(call, data[-1].output_paths)
    call.env.Requires(code, call.nodes(header.output_paths))
    return code


def c_files(call: BuilderCall, paths: Iterable[Path]) -> Any:
    """Returns the nodes with their one include noted, or SCons would search megabytes for more on every build."""
    nodes = call.nodes(paths)
    for node in nodes:
        node.includes = [("<", "stddef.h")]
    return nodes


def toolchain_of(call: BuilderCall) -> embedding.Toolchain:
    """Reads the call's `incbin`, and the environment's C compiler and flags."""
    incbin = call.options(embedding.OPTIONS)["incbin"]
    if incbin is None and any(PurePath(word).stem.lower() in _WITHOUT_INCBIN for word in call.env.subst("$CC").split()):
        incbin = False
    visibilities = re.findall(r"-fvisibility=(\w+)", call.env.subst("$SHCC $SHCFLAGS $SHCCFLAGS $CPPFLAGS"))
    return embedding.Toolchain(incbin, hidden=visibilities[-1:] in (["hidden"], ["internal"]))
