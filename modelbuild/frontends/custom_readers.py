"""Running users' readers behind the interface of `modelbuild.custom`, which shows them nothing of the core graph."""

import runpy
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError, listing, require
from modelbuild.base.mentions import mention
from modelbuild.base.scripts import is_script
from modelbuild.custom import OPSET
from modelbuild.frontends.onnx.readers import reads as standard_readers
from modelbuild.frontends.onnx.scope import Dialect, Scope
from modelbuild.frontends.onnx.tensors import Storage
from modelbuild.frontends.source import SourceNode
from modelbuild.frontends.table import Readers
from modelbuild.frontends.user_modules import isolated
from modelbuild.graph import Builder, Value


@contextmanager
def load_readers(paths: Sequence[Path]) -> Iterator[Readers]:
    """Yields the readers that these files define. Nothing of them stays in the process for later models."""
    standard_readers.whole()  # while imports may still use bytecode
    with isolated(paths):
        readers, scripts = Readers(), list(filter(is_script, paths))
        marked = [(reader, path) for path in scripts for reader in _marked(path)]
        if not marked:
            names = f"{mention('readers')} names {listing(path.name for path in paths)}"
            raise ModelError(f"{names}, and no function there is under modelbuild.custom.reads.")
        for reader, path in marked:
            readers(*vars(reader)["_operators_read"], override=True)(_adapted(reader, path))
        yield readers


def _marked(path: Path) -> list[Callable[..., Any]]:
    try:
        defined = runpy.run_path(str(path)).values()
    except (Exception, SystemExit) as error:
        raise ModelError(f"a file of {mention('readers')} cannot be run: {_failure(error, path)}") from error
    return [entry for entry in defined if callable(entry) and "_operators_read" in getattr(entry, "__dict__", ())]


@dataclass(frozen=True, repr=False)
class _Tensor:
    _core: Value

    @property
    def shape(self) -> tuple[int | None, ...]:
        return tuple(size if size >= 0 else None for size in self._core.dims)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._core.element

    @property
    def value(self) -> Array | None:
        return self._core.array.copy() if self._core.is_constant else None

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}, {self.shape})"


class _Graph:
    def __init__(self, g: Builder) -> None:
        self._scope = Scope(g, Dialect(standard_readers), Storage(Path()), {}, OPSET)

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if not onnx.defs.has(op, OPSET):
            raise AttributeError(f"{op} is not an operator of ONNX's opset {OPSET}")
        return partial(self._apply, op)

    def _apply(self, op: str, /, *inputs: Any, outputs: int | None = None, **attributes: Any) -> Any:
        operands = _operands(op, inputs)
        names = ["" if operand is None else f"input{index}" for index, operand in enumerate(operands)]
        attributes = {name: _attribute(value) for name, value in attributes.items()}
        node = onnx.helper.make_node(op, names, [f"output{index}" for index in range(outputs or 1)], **attributes)
        try:
            results = self._scope.read(SourceNode(op, op, node.input, node.output, node), operands)
            wanted = len(node.output)
            require(len(results) >= wanted, f"there are {len(results)} result(s), expected {wanted}")
        except ModelError as error:
            raise ModelError(f"in the reader's {op}, {error}") from error
        tensors = tuple(_Tensor(result) for result in results[: len(node.output)] if result is not None)
        return tensors if outputs else tensors[0]


def _operands(op: str, inputs: Sequence[Any]) -> list[Value | None]:
    """Converts a call's inputs. A number or a list takes the type of any tensor that ONNX requires it to match."""
    formals = [formal.type_str for formal in onnx.defs.get_schema(op, OPSET).inputs]
    kinds = (formals + formals[-1:] * len(inputs))[: len(inputs)]  # the last may be variadic
    given = list(zip(kinds or [""] * len(inputs), inputs, strict=True))
    elements = {kind: entry.dtype for kind, entry in given if isinstance(entry, _Tensor)}
    return [None if entry is None else _core(entry, elements.get(kind)) for kind, entry in given]


def _core(entry: Any, element: np.dtype[Any] | None = None) -> Value:
    if isinstance(entry, _Tensor):
        return entry._core
    array = np.array(entry)
    if element is None or isinstance(entry, np.ndarray | np.generic):
        return Builder.constant(array)
    require(element.kind == "f" or (array.astype(element) == array).all(), f"{entry} is not of type {element}")
    return Builder.constant(array, element)


def _attribute(value: Any) -> Any:
    return onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value


def _adapted(reader: Callable[..., Any], path: Path) -> Callable[..., list[Value]]:
    @wraps(reader)  # the table reads its signature
    def read(g: Builder, *operands: Value | None, **attributes: Any) -> list[Value]:
        inputs = [None if operand is None else _Tensor(operand) for operand in operands]
        keywords = {name: value.array if isinstance(value, Value) else value for name, value in attributes.items()}
        try:
            results = reader(_Graph(g), *inputs, **keywords)
            require(results is not None, "the reader returns nothing, expected a tensor for each output")
            return [_core(result) for result in (results if isinstance(results, list | tuple) else [results])]
        except ModelError:
            raise
        except (Exception, SystemExit) as error:
            raise ModelError(f"the reader failed: {_failure(error, path)}") from error

    return read


def _failure(error: BaseException, path: Path) -> str:
    """Describes an exception, with the last line of the user's file that it passed through."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    return f"{path.name}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}"
