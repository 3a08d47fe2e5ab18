"""The Qnn target's last step, which compiles the QDQ model for one chip."""

from contextlib import closing
from dataclasses import replace

from modelbuild.base import progress
from modelbuild.graph import Graph
from modelbuild.targets.protocol import EmittedModel
from modelbuild.targets.qnn import target
from modelbuild.targets.qnn.context_file import finished
from modelbuild.targets.qnn.operations import operations_of
from modelbuild.targets.qnn.process import ProviderError, ProviderProcess
from modelbuild.targets.qnn.refusals import refusal
from modelbuild.targets.qnn.spec import SOC_MODELS, Options


def emit(graph: Graph, options: Options) -> EmittedModel:
    def compiled(model: bytes) -> bytes:
        with (
            progress.task(f"compiling for {options.soc}"),
            closing(ProviderProcess(SOC_MODELS[options.soc])) as provider,
        ):
            return bytes(provider.call("compile", model))

    qdq = target.emit_qdq(graph, options)
    content = b"".join(qdq.files[0])
    try:
        return replace(qdq, files=[[finished(compiled(content), operations_of(graph))]])
    except ProviderError as error:
        raise refusal(error, graph, content, compiled, options.soc) from None


TARGET = replace(target.TARGET, emit=emit)
