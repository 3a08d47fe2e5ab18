"""A Keras file's configuration. Keras opens only a copy of the file, with the configuration that was vetted."""

import json
import shutil
import zipfile
from pathlib import Path
from typing import IO, Any

from modelbuild.base.errors import ModelError, unsupported
from modelbuild.base.frozen import frozen
from modelbuild.frontends.tensorflow.freezing.keras_vetting import faults_in, for_inference
from modelbuild.frontends.tensorflow.freezing.stored import import_extra

UNZIPPED_FILES = ("config.json", "metadata.json", "model.weights.h5")  # what `model.save(zipped=False)` writes
DAMAGE = (OSError, LookupError, ValueError, TypeError, AttributeError, RecursionError, zipfile.BadZipFile)


@frozen
class KerasFile:
    """Holds a file that is safe to load."""

    source: Path
    suffix: str  # by which Keras knows its form: .keras, .h5, or none for a folder
    major_version: int
    config: str  # without what only training uses

    def copy_to(self, folder: Path) -> Path:
        """Writes the copy to load. Keras goes by its suffix, counts a folder's files, and needs a path in UTF-8."""
        copy = folder / f"model{self.suffix}"
        {"": _copy_folder, ".keras": _copy_archive, ".h5": _copy_hdf5}[self.suffix](self.source, copy, self.config)
        return copy


def vet(source: Path) -> KerasFile:
    """Refuses a file that holds code, with every layer that does."""
    try:
        suffix, version, text = read_config(source)
        config = json.loads(text, object_hook=for_inference)
        faults = list(faults_in(config, "the model"))
        file = KerasFile(source, suffix, int(version.partition(".")[0]), json.dumps(config))
    except DAMAGE as error:
        raise ModelError(f"the file is not a whole Keras model ({error}). Save it again with `model.save`.") from None
    if faults:
        raise unsupported(
            "loading it would run code that it stores or names",
            faults,
            "In the program that defines these layers, export the model as a SavedModel, and give that folder.",
        )
    return file


def read_config(source: Path) -> tuple[str, str, str | bytes]:
    """Returns the suffix of a file's form, the version of Keras that wrote it, and its configuration as JSON."""
    suffix = "" if source.is_dir() else ".keras" if zipfile.is_zipfile(source) else ".h5"
    return suffix, *{"": _read_members, ".keras": _read_archive, ".h5": _read_hdf5}[suffix](source)


def _read_archive(source: Path) -> tuple[str, bytes]:
    with zipfile.ZipFile(source) as archive:
        return _read_members(zipfile.Path(archive))


def _read_members(folder: Path | zipfile.Path) -> tuple[str, bytes]:
    return json.loads((folder / "metadata.json").read_bytes())["keras_version"], (folder / "config.json").read_bytes()


def _read_hdf5(source: Path) -> tuple[str, str | bytes]:
    with hdf5(source, "r") as file:
        if "model_config" not in file.attrs:
            raise ModelError("the file holds weights but no model. Save it with `model.save`, not `save_weights`.")
        version = file.attrs.get("keras_version", "2")
        return version.decode() if isinstance(version, bytes) else version, file.attrs["model_config"]


def _copy_folder(source: Path, copy: Path, config: str) -> None:
    copy.mkdir()
    for name in UNZIPPED_FILES:
        shutil.copyfile(source / name, copy / name)
    if (source / "assets").is_dir():  # vocabularies
        shutil.copytree(source / "assets", copy / "assets")
    (copy / "config.json").write_text(config)


def _copy_archive(source: Path, copy: Path, config: str) -> None:
    """Takes the old configuration out of the archive's directory, so that the weights need not be unpacked."""
    with zipfile.ZipFile(shutil.copyfile(source, copy), "a") as archive:
        archive.filelist[:] = [member for member in archive.filelist if member.filename != "config.json"]
        archive.writestr("config.json", config)


def _copy_hdf5(source: Path, copy: Path, config: str) -> None:
    with hdf5(shutil.copyfile(source, copy), "r+") as file:
        file.attrs["model_config"] = config


def hdf5(path: Path | IO[bytes], mode: str) -> Any:
    return import_extra("h5py", "Reading a Keras file").File(path, mode)
