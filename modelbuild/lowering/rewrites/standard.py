"""The rewrite that an operator gets where a target says nothing of it. No chain of these returns to its start."""

from collections.abc import Callable
from typing import Any

from modelbuild.base.op_table import OpTable

STANDARD: OpTable[str, Callable[..., Any]] = OpTable()
standard = STANDARD.register
