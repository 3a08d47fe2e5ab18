"""The list of a NetDef's cuts, in the form that MACE's own layer validation reads."""

from collections.abc import Mapping
from typing import Any

from modelbuild.formats.mace import format as netdef


def cut_index(cuts: Mapping[str, bytes]) -> dict[str, bytes]:
    import yaml

    return {"outputs.yml": yaml.safe_dump({"subgraphs": [_subgraph(*cut) for cut in cuts.items()]}).encode()}


def _subgraph(name: str, content: bytes) -> dict[str, Any]:
    outputs = netdef.read(content).nets[-1].output_info
    return {
        "model_file_path": name,
        "output_tensors": [info.name for info in outputs],
        "output_shapes": [",".join(map(str, info.dims)) for info in outputs],
        "output_data_formats": [netdef.DataFormat(info.data_format).name for info in outputs],
        "output_data_types": [netdef.DTYPES[info.data_type].name for info in outputs],
    }
