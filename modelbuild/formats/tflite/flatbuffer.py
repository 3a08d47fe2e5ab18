"""Reads and writes FlatBuffers tables as dicts, from a description of their fields.

A table is described by its fields in slot order, each as `name:type` or `name:type=default`, with `_` for a slot that
is not used. A type is a scalar such as `i32`, `str`, or the name of an enum, a table or a union. `[i32]` and `[Table]`
are vectors that are read as tuples, and `<f32>` is a vector that stays mapped, as a NumPy array.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import flatbuffers
import numpy as np

from modelbuild.base.errors import ModelError
from modelbuild.base.frozen import frozen

Table: TypeAlias = dict[str, Any]

_SCALARS = {  # the code in the struct module, and the name in flatbuffers.Builder
    "bool": ("?", "Bool"),
    "i8": ("b", "Int8"),
    "u8": ("B", "Uint8"),
    "u16": ("H", "Uint16"),
    "i32": ("i", "Int32"),
    "u32": ("I", "Uint32"),
    "i64": ("q", "Int64"),
    "u64": ("Q", "Uint64"),
    "f32": ("f", "Float32"),
}
_CODES = {name: "<" + code for name, (code, _) in _SCALARS.items()}
_MAX_TABLES = 1_000_000  # as in the verifier that LiteRT runs
_MAX_DECODED_BYTES = 2**27
_MAX_SHARING = 8  # how many times over a file's bytes may be decoded, since many offsets can point at one thing


class DamagedFile(ModelError):
    """The bytes are not a whole, consistent file."""

    def __init__(self, finding: str) -> None:
        super().__init__(f"the file is damaged or truncated: {finding}. Export or fetch it again.")


class Member(NamedTuple):
    """Holds the value of a union. A member that is not described has no name and no fields."""

    name: str
    fields: Table


@frozen
class Appended:
    """Stands for a vector that the caller writes `distance` bytes past the end of the flatbuffer."""

    distance: int


class Field(NamedTuple):
    """Describes one field of a table."""

    name: str
    slot: int  # of a union: that of its tag, which its value follows
    form: str  # scalar, enum, str, table, union, tuple, tables or array
    type: str
    default: Any


class Schema:
    """Describes a format's tables, its enums (as their names in order) and its unions (as their members by tag)."""

    def __init__(
        self, tables: Mapping[str, str], enums: Mapping[str, Sequence[str]], unions: Mapping[str, Mapping[int, str]]
    ) -> None:
        self.enums = enums
        self.unions = unions
        self.tags = {union: {name: tag for tag, name in members.items()} for union, members in unions.items()}
        self.fields: dict[str, list[Field]] = {name: [] for name in tables}
        self.slot_counts: dict[str, int] = {}
        for name, description in tables.items():
            slot = 0
            for word in description.split():
                if word != "_":
                    self.fields[name].append(field := self._field(word, slot))
                    slot += field.form == "union"
                slot += 1
            self.slot_counts[name] = slot
        self.defaults = {name: {field.name: field.default for field in fields} for name, fields in self.fields.items()}

    def _field(self, word: str, slot: int) -> Field:
        name, _, rest = word.partition(":")
        written, _, default = rest.partition("=")
        kind = written.strip("[]<>")
        if written[0] == "<":
            return Field(name, slot, "array", kind, np.empty(0, _CODES[kind]))
        if written[0] == "[":
            return Field(name, slot, "tuple" if kind in _SCALARS else "tables", kind, ())
        if kind in _SCALARS:
            return Field(name, slot, "scalar", kind, {"bool": bool, "f32": float}.get(kind, int)(int(default or 0)))
        if kind in self.enums:
            return Field(name, slot, "enum", kind, default or self.enums[kind][0])
        if kind == "str":
            return Field(name, slot, "str", kind, "")
        return Field(name, slot, "union" if kind in self.unions else "table", kind, None)


def decode(schema: Schema, root: str, content: memoryview) -> Table:
    """Returns the root table with every field set. A field that is newer than the schema is named `field_<slot>`."""
    try:
        return _Decoder(schema, content).table(root, 0)
    except struct.error as error:
        raise DamagedFile("an offset points outside it") from error
    except UnicodeDecodeError as error:
        raise DamagedFile("a name is not text") from error


def encode(schema: Schema, root: str, table: Table, identifier: bytes, alignment: int) -> bytes:
    """Returns a flatbuffer whose length is a multiple of `alignment`. A field that is left out has its default."""
    encoder = _Encoder(schema)
    encoder.builder.Prep(alignment, 0)
    encoder.builder.Finish(encoder.table(root, table), identifier)
    return bytes(encoder.builder.Output())


class _Decoder:
    def __init__(self, schema: Schema, content: memoryview) -> None:
        self.schema = schema
        self.content = content
        self.tables_left = _MAX_TABLES
        self.bytes_left = min(_MAX_SHARING * len(content), _MAX_DECODED_BYTES)

    def table(self, name: str, reference: int) -> Table:
        start = self.follow(reference)
        vtable = start - self.scalar("i32", start)
        if vtable < 0:
            raise DamagedFile("an offset points outside it")
        count = max(self.scalar("u16", vtable) // 2 - 2, 0)
        self.tables_left -= 1
        self.spend(8 + 2 * count)
        offsets = struct.unpack_from(f"<{count}H", self.content, vtable + 4)
        table = self.schema.defaults[name].copy()
        for field in self.schema.fields[name]:
            if field.slot >= count or not offsets[field.slot]:
                continue
            if field.form != "union":
                table[field.name] = self.value(field, start + offsets[field.slot])
            elif field.slot + 1 < count and offsets[field.slot + 1]:
                table[field.name] = self.member(field, start + offsets[field.slot], start + offsets[field.slot + 1])
        table.update((f"field_{slot}", True) for slot in range(self.schema.slot_counts[name], count) if offsets[slot])
        return table

    def value(self, field: Field, position: int) -> Any:
        match field.form:
            case "scalar":
                return self.scalar(field.type, position)
            case "enum":
                names, number = self.schema.enums[field.type], self.scalar("u8", position)
                return names[number] if number < len(names) else f"{field.type} {number}"
            case "table":
                return self.table(field.type, position)
            case "tables":
                start, count = self.vector(position, 4)
                return tuple(self.table(field.type, start + 4 * index) for index in range(count))
            case "str":
                start, count = self.vector(position, 1)
                self.spend(count)
                return str(self.content[start : start + count], "utf-8")
        code = _CODES[field.type]
        start, count = self.vector(position, struct.calcsize(code))
        if field.form == "array":
            return np.frombuffer(self.content, code, count, start)
        self.spend(count * struct.calcsize(code))
        return struct.unpack_from(f"<{count}{code[1]}", self.content, start)

    def member(self, field: Field, tag_position: int, reference: int) -> Member | None:
        tag = self.scalar("u8", tag_position)
        if name := self.schema.unions[field.type].get(tag):
            return Member(name, self.table(name, reference))
        return Member("", {}) if tag else None

    def vector(self, reference: int, item_size: int) -> tuple[int, int]:
        """Returns where a vector's items start, and how many there are."""
        start = self.follow(reference) + 4
        count = self.scalar("u32", start - 4)
        if start + count * item_size > len(self.content):
            raise DamagedFile("a list runs past its end")
        return start, count

    def follow(self, reference: int) -> int:
        offset: int = self.scalar("u32", reference)
        return reference + offset

    def scalar(self, kind: str, position: int) -> Any:
        return struct.unpack_from(_CODES[kind], self.content, position)[0]

    def spend(self, size: int) -> None:
        self.bytes_left -= size
        if self.bytes_left < 0 or self.tables_left < 0:
            raise DamagedFile("it describes far more than a model of its size can hold")


class _Encoder:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.builder = flatbuffers.Builder()

    def table(self, name: str, table: Table) -> int:
        if unknown := table.keys() - self.schema.defaults[name].keys():
            raise KeyError(f"{name} has no field named {sorted(unknown)}")
        given = [(field, table[field.name]) for field in self.schema.fields[name] if table.get(field.name) is not None]
        children = {
            field.name: self.child(field, value) for field, value in given if field.form not in ("scalar", "enum")
        }
        builder = self.builder
        builder.StartObject(self.schema.slot_counts[name])
        for field, value in given:
            if field.form == "scalar":
                getattr(builder, f"Prepend{_SCALARS[field.type][1]}Slot")(field.slot, value, field.default)
            elif field.form == "enum":
                names = self.schema.enums[field.type]
                builder.PrependUint8Slot(field.slot, names.index(value), names.index(field.default))
            elif field.form == "union":
                builder.PrependUint8Slot(field.slot, self.schema.tags[field.type][value.name], 0)
                builder.PrependUOffsetTRelativeSlot(field.slot + 1, children[field.name], 0)
            else:
                builder.PrependUOffsetTRelativeSlot(field.slot, children[field.name], 0)
        return int(builder.EndObject())

    def child(self, field: Field, value: Any) -> int:
        """Writes what a field points at, and returns its offset, which the builder counts back from the end."""
        if isinstance(value, Appended):
            return -value.distance
        match field.form:
            case "str":
                return int(self.builder.CreateString(value))
            case "table":
                return self.table(field.type, value)
            case "union":
                return self.table(value.name, value.fields)
            case "tuple" | "array":
                return int(self.builder.CreateNumpyVector(np.asarray(value, _CODES[field.type])))
            case "tables":
                offsets = [self.table(field.type, item) for item in value]
                self.builder.StartVector(4, len(offsets), 4)
                for offset in reversed(offsets):
                    self.builder.PrependUOffsetTRelative(offset)
                return int(self.builder.EndVector())
        return 0
