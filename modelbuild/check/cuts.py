"""An artifact cut after each operator, for finding the first that a real device gets wrong."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from modelbuild.check.summary import files_of
from modelbuild.targets import running
from modelbuild.targets.netdef import format as netdef
from modelbuild.targets.protocol import target_named

_LONGEST_STEM = 100
_FEWEST_CUTS = 4
_LEAST_ROOM = 1 << 18  # bytes


def write_cuts(artifact: Path, target: str, folder: Path) -> int:
    """Write the cuts and count them. MACE's share one weight file, and are listed in `outputs.yml`."""
    main, *weights = files_of(artifact)
    running.load(main, target)  # a damaged file is refused here, with its name
    cuts = target_named(target).cuts
    assert cuts is not None
    folder.mkdir(parents=True, exist_ok=True)
    taken = {main.stem.lower()}
    subgraphs = []
    for name, content in cuts(main, _most_cuts(main, weights)):
        path = folder / f"{_file_stem(name, taken)}{main.suffix}"
        path.write_bytes(content)
        if weights:
            subgraphs.append(_subgraph(path, content))
    for path in weights:
        if folder.resolve() != path.parent.resolve():
            shutil.copyfile(path, folder / path.name)
        (folder / "outputs.yml").write_bytes(yaml.safe_dump({"subgraphs": subgraphs}).encode())
    return len(taken) - 1


def _most_cuts(main: Path, weights: Sequence[Path]) -> int:
    """Each cut repeats all that comes before it, so their number is bounded and their size stays linear."""
    room = max(_LEAST_ROOM, 2 * sum(path.stat().st_size for path in (main, *weights)))
    return max(_FEWEST_CUTS, room // main.stat().st_size)


def _file_stem(name: str, taken: set[str]) -> str:
    """A name that stays in the folder, and is distinct even where letter case is ignored."""
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", name)[-_LONGEST_STEM:]
    while stem.lower() in taken:
        stem += "_"
    taken.add(stem.lower())
    return stem


def _subgraph(path: Path, content: bytes) -> dict[str, Any]:
    outputs = netdef.read(content).nets[-1].output_info
    return {
        "model_file_path": path.name,
        "output_tensors": [info.name for info in outputs],
        "output_shapes": [",".join(map(str, info.dims)) for info in outputs],
        "output_data_formats": [netdef.DataFormat(info.data_format).name for info in outputs],
        "output_data_types": [netdef.DTYPES[info.data_type].name for info in outputs],
    }
