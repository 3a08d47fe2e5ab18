"""`env.EmbedModel`."""

from pathlib import PurePath
from typing import Any

from modelbuild.plan import embedding
from modelbuild.scons.artifacts import artifact_of
from modelbuild.scons.nodes import path_of
from modelbuild.scons.request import Request

_WITHOUT_INCBIN = ("cl", "clang-cl", "emcc", "icl", "tcc")


def build(request: Request) -> Any:
    """It returns a C file, so that whichever builder links it compiles it with its own compiler and flags."""
    compiled_in = path_of(request.env.fs.Top) if uses_incbin(request) else None
    header, data = embedding.steps(request.target, artifact_of(request), compiled_in=compiled_in)
    request.declare([header, data])
    code = request.nodes(data.output_paths)
    request.env.Requires(code, request.nodes(header.output_paths))
    return code


def uses_incbin(request: Request) -> bool:
    """As the call says, or else as suits the environment's C compiler."""
    if (incbin := request.options(embedding.OPTIONS)["incbin"]) is not None:
        return bool(incbin)
    return not any(PurePath(word).stem.lower() in _WITHOUT_INCBIN for word in request.env.subst("$CC").split())
