"""The tables of operators that `modelbuild inspect` prints for artifacts and source models alike."""

from collections import Counter
from collections.abc import Iterable, Sequence

from modelbuild.cli.reporting import print_table
from modelbuild.runtime.program import Operation, TensorInfo


def print_operators(counted: Sequence[Operation], uncounted: Sequence[Operation] = (), *, layers: bool) -> None:
    """Prints the costs of each operator and, with `layers`, of each node. Those of the `uncounted` are unknown."""
    rows, lacking = [], Counter(operation.type for operation in uncounted)
    for operator, count in (Counter(operation.type for operation in counted) + lacking).most_common():
        alike = [operation for operation in counted if operation.type == operator]
        costs = (sum(op.macs for op in alike), sum(op.weight_bytes for op in alike)) if alike else ("?", "?")
        remarks = {"on the CPU": sum(op.falls_back for op in alike), "not counted": lacking[operator]}
        rows.append((operator, count, *costs, ", ".join(f"{n} {remark}" for remark, n in remarks.items() if n)))
    print_table(("operator", ">count", ">multiply-adds", ">weight bytes", ""), rows)
    if layers:
        known = [(op.name, op.type, types(op.outputs), op.macs, op.weight_bytes) for op in counted]
        print_table(
            ("layer", "operator", "result", ">multiply-adds", ">weight bytes"),
            [*known, *((op.name, op.type, "?", "?", "?") for op in uncounted)],
        )


def types(tensors: Iterable[TensorInfo]) -> str:
    return ", ".join(f"{tensor.dtype}{list(tensor.shape)}".replace("-1", "N") for tensor in tensors)
