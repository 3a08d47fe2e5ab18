"""`modelbuild inspect` for a source model, which need not be one that can be converted."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from modelbuild.base.errors import ModelError, SignatureNeeded, listing
from modelbuild.base.mentions import Language, mention, mention_builder, spoken, spoken_json
from modelbuild.base.messages import shown
from modelbuild.check.inspection.findings import Findings, Port, examine
from modelbuild.check.inspection.opening import open_source
from modelbuild.check.inspection.support import Obstacle, Support
from modelbuild.cli import sconstruct
from modelbuild.cli.building import work_folder
from modelbuild.cli.cost_tables import print_operators
from modelbuild.cli.reporting import print_json, print_table, printable
from modelbuild.execution.digest_cache import DigestCache
from modelbuild.execution.inputs import files_of_model
from modelbuild.frontends.request import Request
from modelbuild.frontends.table import Readers
from modelbuild.plan.catalog import TARGETS
from modelbuild.plan.model import FRONTEND_OPTIONS
from modelbuild.spec.options import Values

_MOST_NODES_NAMED = 3


def show_source(files: Sequence[Path], options: Values, *, as_json: bool, layers: bool) -> None:
    given, signatures = {name: value for name, value in options.items() if value}, list[str]()
    try:
        try:
            found = _examined(files, given)
        except SignatureNeeded as needed:
            if "signature" in given:
                raise
            given["signature"], *_ = signatures = list(needed.signatures)
            found = _examined(files, given)
    except ModelError as error:
        error.args = (f"{files[0]}: {error}",)
        raise
    line = _model_line(files, given, found)
    if as_json:
        print_json(spoken_json(found.as_json(), Language.FLAGS) | {"model_call": line})
        return
    print(f"{files[0]}: {found.summary.description}")
    if signatures:
        print(f"This is the first of its signatures, {listing(signatures)}. Choose another with --signature.")
    _print_ports(found)
    print_operators(found.summary.operations, found.uncounted, layers=layers)
    print("", *_totals(found), sep="\n")
    _print_targets(found)
    if line:
        remarks = ["It leaves out the nodes that cannot be read."] * bool(found.cut)
        remarks += ["Put your own values in place of the assumed ones."] * bool(found.assumed)
        print("\nStart an SConstruct from this line.", *remarks)
        print(f"  {line}")
    else:
        print("\nNo part of it builds as it is, so there is no line to start an SConstruct from.")


def _examined(files: Sequence[Path], options: Values) -> Findings:
    with work_folder() as work, ExitStack() as stack:
        custom = Readers()
        if "readers" in options:
            from modelbuild.frontends.custom_readers import load_readers

            custom = stack.enter_context(load_readers(options["readers"]))
        model, spec = open_source(files, custom, options.get("signature"), work)
        request = Request(**{name: value for name, value in options.items() if name in FRONTEND_OPTIONS})
        stored = {file for given in files for file in files_of_model(given, DigestCache())}
        return examine(model, spec, sorted(stored), request)


def _model_line(files: Sequence[Path], given: Values, found: Findings) -> str | None:
    """Returns a call that builds, if there is one."""
    if found.obstacles and not found.cut:
        return None
    options = {**given, "readers": [Path(shown(path)) for path in given.get("readers", ())]}
    for name in ("inputs", "constants"):
        options[name] = {**given.get(name, {}), **found.assumed.get(name, {}), **found.cut.get(name, {})}
    if found.cut:
        options |= {"outputs": found.cut["outputs"], "outputs_matching": None, "state": None}
    target = f"build/{files[0].resolve().stem}"
    return "model = " + sconstruct.call("Model", target, files, {key: value for key, value in options.items() if value})


def _print_ports(found: Findings) -> None:
    ports = [*(("input", port) for port in found.inputs), *(("output", port) for port in found.outputs)]
    counted = "counted as" if any(port.counted for _, port in ports) else ""
    rows = [(role, port.name, _type(port), str(list(port.counted)) if port.counted else "") for role, port in ports]
    print_table(("tensor", "name", "type", counted), rows)


def _type(port: Port) -> str:
    if port.dims is None:
        return port.dtype if port.dtype == "unknown" else f"{port.dtype}, of unknown shape"
    return f"{port.dtype}[{', '.join('?' if size is None else str(size) for size in port.dims)}]"


def _totals(found: Findings) -> Iterator[str]:
    total = found.summary.costs
    parameters = "an unknown number of" if found.parameters is None else f"{found.parameters:,}"
    stored = f"{total.bytes:,} bytes, {parameters} parameters"
    if found.is_counted:
        yield f"{stored}, {total.macs:,} multiply-adds, {total.peak_memory:,} bytes of memory at the peak"
    elif found.summary.operations:
        yield f"{stored}, at least {total.macs:,} multiply-adds"
        yield f"That leaves out the {len(found.uncounted):,} node(s) that cannot be read, or follow one that cannot."
    else:
        yield f"{stored}. The multiply-adds cannot be counted, since no part of the model can be read."
    if found.assumed:
        assumed = " ".join(mention(*option) for option in found.assumed.items())
        yield f"The model leaves some of its inputs open, so all this assumes {_in_flags(assumed)}"


def _print_targets(found: Findings) -> None:
    if found.obstacles:
        print("\nNo target can take it, since it cannot be read whole:")
        print(*(f"  {_described(obstacle)}" for obstacle in found.obstacles), *map(_in_flags, found.advice), sep="\n")
    else:
        print_table(("target", "flags", "takes it", ""), [row for support in found.targets for row in _rows(support)])


def _rows(support: Support) -> list[tuple[str, ...]]:
    flags = _in_flags(mention_builder(TARGETS[support.target].builder, **support.options))
    if not support.obstacles:
        return [(support.title, flags, "yes", "if it can be quantized" * support.needs_calibration)]
    first, *others = (" ".join(_described(obstacle).split()) for obstacle in support.obstacles)
    return [(support.title, flags, "no", first), *(("", "", "", other) for other in others)]


def _described(obstacle: Obstacle) -> str:
    reason = _in_flags(obstacle.reason)
    if obstacle.operator is None:
        return reason.replace("\n", "\n  ")
    return f"{printable(obstacle.operator)} {listing(obstacle.nodes, _MOST_NODES_NAMED)}: {reason}"


def _in_flags(text: str) -> str:
    return spoken(text, Language.FLAGS)
