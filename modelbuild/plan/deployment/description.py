"""What a deployment file asks for, in modelbuild's terms."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from modelbuild.base.frozen import frozen
from modelbuild.base.mentions import mention_builder
from modelbuild.plan.deployment.section import Section, parse

DEFAULT_NET = "default_graph"
FROM_NHWC, _FROM_NCHW = [0, 3, 1, 2], [0, 2, 3, 1]

_CHANNELS_FIRST = {"caffe": True, "onnx": True, "tensorflow": False, "keras": False}  # by platform
_RUNTIMES = {"cpu": "cpu", "gpu": "gpu", "cpu+gpu": "gpu", "dsp": "hexagon", "hexagon": "hexagon"}
# bf16_fp32 asks for 16-bit weights and float32 arithmetic. fp16 gives both, on any build of MACE.
_PRECISIONS = {"fp32_fp32": "fp32", "fp16_fp32": "fp16", "bf16_fp32": "fp16"}
_BF16_NOTE = "data_type is bf16_fp32, and the weights are stored as fp16, with tensors in float32, as for fp16_fp32"
_FORMATS = {"nhwc": "NHWC", "nchw": "NCHW", "none": "NONE"}
_AS_CODE = {"file": False, "code": True}
_THRESHOLD_KEYS = {"cpu": ["cpu"], "gpu": ["gpu"], "uint8": ["cpu_quantize", "quantize"], "hexagon": ["hexagon", "dsp"]}

# These steer MACE's own tools as they compile its library or run a model, and change no model file.
_WITHOUT_EFFECT = (
    *("library_name", "target_abis", "target_socs", "limit_opencl_kernel_time", "opencl_queue_window_size"),
    *("backend", "docker_image_tag", "dockerfile_path", "dockerfile_sha256_checksum"),
    "dsp_mode",  # MACE no longer reads it; nnlib_graph_mode took its place
)
_UNHONOURED_FLAGS = {
    "change_concat_ranges": "modelbuild chooses the ranges around a Concat itself",
    "quantize_large_weights": "such files corrupt MACE's heap. Use data_type: fp16_fp32, or quantize: 1",
}
_UNHONOURED_KEYS = {
    "accuracy_validation_script": "modelbuild runs no script. Run it on the built files",
    "graph_optimize_options": "this key names passes of MACE's own converter",
    "micro": "MACE Micro is not a target",
}
_UNHONOURED_VALUES = {
    ("platform", "pytorch"): "PyTorch's files are not read. Export the model with torch.onnx.export, "
    "and use platform: onnx",
    ("quantize_schema", "int8"): "only MACE Micro, for microcontrollers, has int8 kernels, and MACE's library for "
    "phones has none. Remove the key to build uint8",
    ("runtime", "hta"): "only Qualcomm's closed HTA library runs such a model, so it cannot be checked. "
    "Use runtime: dsp, or cpu",
    ("runtime", "htp"): "MACE compiles such a model on the phone with Qualcomm's QNN library, so it cannot be checked. "
    f"Use runtime: dsp, or cpu, or compile the model for the HTP with {mention_builder('Qnn')}",
}
_NET_KEYS = (
    *("platform", "model_file_path", "model_sha256_checksum", "weight_file_path", "weight_sha256_checksum"),
    *("runtime", "data_type", "winograd", "cl_mem_type", "obfuscate", "nnlib_graph_mode", "validation_threshold"),
    *("quantize", "quantize_range_file", "quantize_schema", "quantize_stat", "order", "check_tensors", "check_shapes"),
    *(f"{side}_{part}" for side in ("input", "output") for part in ("tensors", "shapes", "aliases")),
    *(f"{side}_data_{part}" for side in ("input", "output") for part in ("formats", "types")),
    *("input_ranges", "validation_inputs_data", "validation_outputs_data"),
    *_WITHOUT_EFFECT,
    *_UNHONOURED_FLAGS,
    *_UNHONOURED_KEYS,
)


class File(NamedTuple):
    location: str  # a path or a URL
    sha256: str | None = None

    @property
    def is_remote(self) -> bool:
        return self.location.lower().startswith(("http://", "https://"))


@frozen
class DeclaredTensor:
    name: str
    shape: list[int]  # as the app sees it
    format: str
    dtype: str | None
    alias: str


@frozen
class DeployedNet:
    """One subgraph."""

    name: str
    sources: Sequence[File]
    channels_first: bool  # the layout of the source's images
    inputs: Sequence[DeclaredTensor]
    outputs: Sequence[DeclaredTensor]
    target: str
    options: Mapping[str, Any]  # of the target's builder
    ranges: File | None
    validation_inputs: Sequence[File]
    validation_outputs: Sequence[File]
    min_cosine: float | None
    states_formats: bool  # whether the file gives input_data_formats, which is NHWC by default
    notes: Sequence[str]  # where the artifact departs from the one that MACE's own converter would write

    def source_order(self, tensor: DeclaredTensor) -> list[int]:
        """The order in which the source model has the axes of the app's tensor."""
        if len(tensor.shape) != 4 or tensor.format in ("NONE", "NCHW" if self.channels_first else "NHWC"):
            return list(range(len(tensor.shape)))
        return FROM_NHWC if self.channels_first else _FROM_NCHW

    def source_shape(self, tensor: DeclaredTensor) -> list[int]:
        return [tensor.shape[axis] for axis in self.source_order(tensor)]


@frozen
class DeployedModel:
    name: str
    nets: Sequence[DeployedNet]  # in running order
    inputs: Sequence[str]  # of the whole, where the file names them
    outputs: Sequence[str]


@frozen
class Deployment:
    models: Sequence[DeployedModel]
    graph_as_code: bool
    weights_as_code: bool


def describe(content: bytes) -> Deployment:
    top = parse(content)
    top.allow_only(("models", "model_graph_format", "model_data_format", "quantize_stat", *_WITHOUT_EFFECT))
    graph_as_code, weights_as_code = (
        top.choice(f"model_{part}_format", _AS_CODE, "file") for part in ("graph", "data")
    )
    if weights_as_code and not graph_as_code:
        top.fail("model_data_format", "the weights can be code only if model_graph_format is code too")
    models = top.section("models", keep_case=True)
    for name in models.entries:
        if not re.fullmatch(r"(?a)[A-Za-z_]\w*" if graph_as_code else r"\w[\w.+-]*", name):
            models.fail(name, f"a model's name must suit {'a C++ namespace' if graph_as_code else 'a file'}")
    described = [_model(name, models.section(name).over(top, ["quantize_stat"])) for name in models.entries]
    if not described:
        top.fail("models", "the section is empty, expected at least one model")
    return Deployment(described, graph_as_code, weights_as_code)


def _model(name: str, model: Section) -> DeployedModel:
    model.allow_only(("subgraphs", *_NET_KEYS))
    given = model.entries.get("subgraphs")
    if isinstance(given, list):
        if len(given) > 1:
            model.fail("subgraphs", "MACE reads only the first entry of a list. Give each subgraph a name.")
        subgraphs = {DEFAULT_NET: Section.of(model.places["subgraphs"], given[0])}
    elif given is None or "input_tensors" in model.section("subgraphs"):  # one, without its dash or its heading
        subgraphs = {DEFAULT_NET: model.section("subgraphs") if given else Section.of(model.place, {})}
    else:
        named = model.section("subgraphs", keep_case=True)
        subgraphs = {key: named.section(key) for key in named.entries}
    if not subgraphs:
        model.fail("subgraphs", "the section is empty, expected at least one subgraph")
    for subgraph in subgraphs.values():
        subgraph.allow_only(_NET_KEYS)
    several = len(subgraphs) > 1
    # With several subgraphs, the model's own tensors and data are those of the whole.
    shared = [key for key in _NET_KEYS if not (several and re.match("(in|out)put_|validation_.*_data", key))]
    for key in ("validation_inputs_data", "validation_outputs_data") if several else ():
        if key in model:
            model.fail(key, "each subgraph is checked by itself, so give its data under that subgraph")
    ordered = sorted(subgraphs.items(), key=lambda entry: entry[1].numbers("order", entry[1].text("order", "0"), int))
    ends = [model.texts(key) if several and key in model else [] for key in ("input_tensors", "output_tensors")]
    nets = [_net(key, section.over(model, shared), is_alone=not several) for key, section in ordered]
    return DeployedModel(name, nets, *ends)


def _net(name: str, net: Section, *, is_alone: bool) -> DeployedNet:
    _refuse_what_cannot_be_honoured(net)
    inputs, outputs = _tensors(net, "input"), _outputs(net, is_alone=is_alone)
    runtime = net.choice("runtime", _RUNTIMES)
    is_uint8 = runtime == "hexagon" or (net.flag("quantize") and not net.flag("quantize_stat"))
    options = _target_options(net, runtime, is_uint8)
    if is_uint8 and "input_ranges" in net:
        ranges = [net.numbers("input_ranges", text, float) for text in _each(net, "input_ranges", inputs)]
        if not all(len(ends) == 2 and -math.inf < ends[0] < ends[1] < math.inf for ends in ranges):
            net.fail("input_ranges", "each is a minimum and a larger maximum, such as -1,1")
        options["input_ranges"] = {tensor.name: ends for tensor, ends in zip(inputs, ranges, strict=True)}
    if "validation_outputs_data" in net and "validation_inputs_data" not in net:
        net.fail("validation_outputs_data", "outputs are given without validation_inputs_data, expected both")
    is_caffe = net.text("platform").lower() == "caffe"
    return DeployedNet(
        name=name,
        sources=[_source(net, part) for part in (("model", "weight") if is_caffe else ("model",))],
        channels_first=net.choice("platform", _CHANNELS_FIRST),
        inputs=inputs,
        outputs=outputs,
        target="hexagon" if runtime == "hexagon" else "netdef",
        options=options,
        ranges=File(net.text("quantize_range_file")) if is_uint8 and "quantize_range_file" in net else None,
        validation_inputs=_data_files(net, "validation_inputs_data", inputs),
        validation_outputs=_data_files(net, "validation_outputs_data", outputs),
        min_cosine=_threshold(net, "uint8" if is_uint8 and runtime == "cpu" else runtime),
        states_formats="input_data_formats" in net,
        notes=[_BF16_NOTE] if not is_uint8 and net.text("data_type", "").lower() == "bf16_fp32" else [],
    )


def _refuse_what_cannot_be_honoured(net: Section) -> None:
    for key, reason in (_UNHONOURED_FLAGS | _UNHONOURED_KEYS).items():
        if net.flag(key) if key in _UNHONOURED_FLAGS else key in net:
            net.fail(key, f"modelbuild cannot honour it: {reason}.")
    for (key, value), reason in _UNHONOURED_VALUES.items():
        if net.text(key, "").lower() == value:
            net.fail(key, f"modelbuild cannot honour {value!r}: {reason}.")
    net.choice("cl_mem_type", {"image": None}, "image")
    net.choice("quantize_schema", {"mace_u8": None}, "mace_u8")


def _outputs(net: Section, *, is_alone: bool) -> list[DeclaredTensor]:
    """Returns the outputs. As in MACE, `check_tensors` inside the model cut it there and take the outputs' place."""
    outputs = _tensors(net, "output")
    checked = net.texts("check_tensors") if "check_tensors" in net else []
    if {name.removesuffix(":0") for name in checked} <= {tensor.name.removesuffix(":0") for tensor in outputs}:
        return outputs
    if not is_alone:
        net.fail("check_tensors", "inner tensors would cut the chain of subgraphs. Put this one in a model of its own.")
    inner = _tensors(net, "check")
    # MACE validates each in the data format of the output whose place it takes.
    return [replace(new, format=old.format) for new, old in zip(inner, outputs, strict=False)] + inner[len(outputs) :]


def _target_options(net: Section, runtime: str, is_uint8: bool) -> dict[str, Any]:
    if runtime == "hexagon":
        mode = net.choice("nnlib_graph_mode", {str(mode): mode for mode in range(4)}, "0")
        return {"dsp_mode": mode, "obfuscate": net.flag("obfuscate")}
    if is_uint8 and runtime == "gpu":
        net.fail("quantize", "MACE runs uint8 on the CPU and the DSP only")
    stored = net.choice("data_type", _PRECISIONS, "fp32_fp32" if runtime == "cpu" else "fp16_fp32")
    return {
        "runtime": runtime,
        "precision": "uint8" if is_uint8 else stored,
        "obfuscate": net.flag("obfuscate"),
        "winograd": net.choice("winograd", {"0": 0, "2": 2, "4": 4}, "0"),
    }


def _source(net: Section, part: str) -> File:
    key = f"{part}_sha256_checksum"
    file = File(net.text(f"{part}_file_path"))
    if key not in net and not file.is_remote:
        return file
    if not re.fullmatch("[0-9a-f]{64}", digest := net.text(key).lower()):
        net.fail(key, f"the checksum is {digest[:80]!r}, expected 64 hexadecimal digits")
    return File(file.location, digest)


def _each(net: Section, key: str, tensors: Sequence[object], default: str = "", *, shared: bool = True) -> list[str]:
    """A value for each tensor. One value serves them all if it can be `shared`."""
    texts = net.texts(key) if key in net else [default] * len(tensors)
    if len(tensors) == 1 and key.endswith(("shapes", "ranges")) and not any("," in text for text in texts):
        return [",".join(texts)]  # written as [1, 224, 224, 3]
    if len(texts) != len(tensors) and not (shared and len(texts) == 1):
        net.fail(key, f"there are {len(texts)} entries for {len(tensors)} tensors")
    return texts * (len(tensors) // len(texts))


def _tensors(net: Section, side: str) -> list[DeclaredTensor]:
    names, shapes_key = net.texts(f"{side}_tensors"), f"{side}_shapes"
    if not all(names) or len(set(names)) < len(names):
        net.fail(f"{side}_tensors", "a name is empty, or given twice")
    net.texts(shapes_key)
    shapes = [net.numbers(shapes_key, text, int) or [1] for text in _each(net, shapes_key, names, shared=False)]
    if min(map(min, shapes)) < 1:
        net.fail(shapes_key, "every size must be above zero")
    formats_key, types_key = f"{side}_data_formats", f"{side}_data_types"
    formats = [net.chosen(formats_key, text, _FORMATS) for text in _each(net, formats_key, names, "nhwc")]
    types = [
        net.chosen(types_key, text, {"float32": "float32", "int32": "int32"}) if text else None
        for text in _each(net, types_key, names)
    ]
    aliases = [
        alias or name for alias, name in zip(_each(net, f"{side}_aliases", names, shared=False), names, strict=True)
    ]
    return list(map(DeclaredTensor, names, shapes, formats, types, aliases))


def _data_files(net: Section, key: str, tensors: Sequence[DeclaredTensor]) -> list[File]:
    return [File(text) for text in _each(net, key, tensors, shared=False)] if key in net else []


def _threshold(net: Section, device: str) -> float | None:
    if "validation_threshold" not in net:
        return None
    thresholds = net.section("validation_threshold")
    thresholds.allow_only([*(key for keys in _THRESHOLD_KEYS.values() for key in keys), "apu", "hta", "htp"])
    for key in (key for key in _THRESHOLD_KEYS[device] if key in thresholds):
        numbers = thresholds.numbers(key, thresholds.text(key), float)
        if len(numbers) != 1 or not -1 <= numbers[0] <= 1:
            thresholds.fail(key, "expected one cosine similarity, of at most 1")
        return numbers[0]
    return None
