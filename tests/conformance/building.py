"""Building a core graph in this process, by the steps that a real build plans after the frontend."""

from importlib import import_module
from pathlib import Path

import numpy as np

from modelbuild.check.verdict import Verdict
from modelbuild.execution.call import mapped
from modelbuild.graph import Source
from modelbuild.graph.files import write_graph
from modelbuild.plan.model import Model
from modelbuild.plan.pipeline import MODEL_OPTIONS, plan_artifact, steps_of, target_options
from modelbuild.plan.step import PUBLISH
from modelbuild.spec.options import resolve
from modelbuild.spec.precision import FP32

FP32_MAX_ERROR = 1e-4  # a tenth of the default, because these graphs are only a few layers deep


class Workspace:
    """One model in a folder. As in a build, its artifacts share the fused graph, calibration and the reference."""

    def __init__(self, folder, graph, samples):
        """`samples` is a list of feeds, for calibration and for the check."""
        calibration = folder / "samples.npz"
        np.savez(calibration, **{name: np.stack([feeds[name] for feeds in samples]) for name in samples[0]})
        options = resolve(MODEL_OPTIONS, {"calibration": calibration}, lambda path: [path])
        self.operators = {node.op_type for node in graph}
        self._folder = folder
        self._model = Model(folder / "model", [folder / "model.onnx"], options, folder)
        for node in graph:  # as a frontend would, so that a refusal can name the operator that was rewritten
            node.sources = (Source(node.results[0].label, node.op_type),)
        write_graph(graph, self._model.graph)

    def build(self, variant):
        """Returns the verdict of the artifact's check. A refusal or a failed check raises `ModelError`."""
        given = dict(variant.spec.as_json(variant.options))
        if variant.options.precision == FP32:
            given["check"] = {"max_error": FP32_MAX_ERROR}
        options = resolve(target_options(variant.spec), given, lambda path: [path])
        artifact = plan_artifact(variant.spec, self._folder / variant.title, self._model, options, self._folder)
        for step in steps_of(artifact):
            if step.stage != PUBLISH and not all(path.exists() for path in step.output_paths):
                files = mapped({**step.inputs, **step.outputs}, Path)
                files.pop("sources", None)  # so that the reference is the unfused graph, in onnxruntime
                import_module(step.module).run(**files, **step.options)
        return Verdict.read(artifact.staged.report)

    def refused_operators(self, error):
        """Returns those of the model's operators that an error refuses by name. A failed check refuses none."""
        if "failed its check" in str(error):
            return set()
        return {op for op in self.operators if f"\n  {op} '" in str(error)}
