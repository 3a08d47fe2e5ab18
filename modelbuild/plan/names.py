"""What a release or a report calls its artifacts."""

import os
from collections.abc import Sequence
from pathlib import Path

from modelbuild.base.errors import UsageError

_OUTSIDE = "external/"


def portable_names(files: Sequence[Path], top: Path) -> list[str]:
    """Names files from the deepest folder that holds them all.

    Files inside and outside the checkout `top` are named apart, or the checkout's own name would be among the folders.
    """
    inside = [file for file in files if file.is_relative_to(top)]
    outside = [file for file in files if not file.is_relative_to(top)]
    names = _from_common_folder(inside, "") | _from_common_folder(outside, _OUTSIDE if inside else "")
    if len(set(names.values())) < len(names):
        raise UsageError(f"two artifacts would have one name under {_OUTSIDE}. Rename one of them.")
    return [names[file] for file in files]


def _from_common_folder(files: Sequence[Path], prefix: str) -> dict[Path, str]:
    common = os.path.commonpath([file.parent for file in files]) if files else ""
    return {file: prefix + file.relative_to(common).as_posix() for file in files}
