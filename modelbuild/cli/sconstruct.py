"""Values as an SConstruct has them."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path


def call(builder: str, target: str, sources: Sequence[Path], options: Mapping[str, object]) -> str:
    """Returns a builder's call, on one line. Every name in it stays text, whatever it holds."""
    arguments = [literal(Path(target)), literal(sources[0] if len(sources) == 1 else sources)]
    return f"env.{builder}({', '.join([*arguments, *(f'{key}={literal(value)}' for key, value in options.items())])})"


def literal(value: object) -> str:
    """Returns Python for a value. SCons reads that of a `Path` as this very path."""
    if isinstance(value, Path):
        path = value.as_posix()
        return literal((f"./{path}" if path.startswith("#") else path).replace("$", "$$"))
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False) if value.isprintable() else ascii(value)
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{literal(key)}: {literal(entry)}' for key, entry in value.items())}}}"
    if isinstance(value, Sequence):
        return f"[{', '.join(map(literal, value))}]"
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)
