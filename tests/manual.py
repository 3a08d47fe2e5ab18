"""Writes the manual's reference tables from the specs. Run it as `python -m tests.manual`.

A page asks for a table with the lines `<!-- generated: NAME -->` and `<!-- end generated -->`.
"""

import re
from pathlib import Path

from modelbuild.plan.catalog import SOURCES, TARGETS
from modelbuild.plan.pipeline import MODEL_OPTIONS, target_options
from modelbuild.scons.tool import BUILDERS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GENERATED = re.compile(r"(<!-- generated: (?P<name>[^>]+) -->\n).*?(<!-- end generated -->)", re.S)

# The builders that are not targets have no spec. Each has its arguments, what it writes, and its page.
_OTHER_BUILDERS = {
    "Model": ("stem, source", "`.fused.onnx`, an optimized graph that several targets can share", "sources"),
    "ModelReport": ("html, artifacts", "a web page that compares artifacts with their source", "report"),
    "EmbedModel": ("stem, artifact", "a C header, and a C file that holds the model", "shipping"),
    "ModelConfig": ("folder, yml", "the models of a MACE deployment file", "deployment"),
    "ModelRelease": ("zip, artifacts", "a reproducible archive", "shipping"),
    "UnityClass": ("file, artifact", "a C# class of tensor names and shapes", "loading"),
    "AndroidClass": ("file, artifact", "a Java class of tensor names and shapes, for Kotlin too", "loading"),
}


def _table(header, rows):
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:], ""])


def _code(words, separator):
    return separator.join(f"`{word}`" for word in words)


def _builders():
    targets = {
        spec.builder: ("stem, model", f"{_code(spec.suffixes, ' and ')} for {spec.runtime}", spec.name)
        for spec in TARGETS.values()
    }
    builders = targets | {name: _OTHER_BUILDERS[name] for name in BUILDERS}
    rows = [
        (f"`{name}({arguments})`", writes, f"[{page}.md]({page}.md)")
        for name, (arguments, writes, page) in builders.items()
    ]
    return _table(("Builder", "What it writes", "Details"), rows)


def _sources():
    rows = [
        (
            spec.title,
            "1" if spec.most_files == 1 else f"up to {spec.most_files}",
            "NHWC" if spec.channels_last else "NCHW",
            "modelbuild's own graph" if spec.why_no_reference else "a framework that runs your file",
        )
        for spec in SOURCES.values()
    ]
    return _table(("Format", "Files per model", "Image layout", "Checked against"), rows)


def _options(table):
    def literals(text):
        return re.sub(r"'([^']*)'|\b(True|False)\b", lambda m: f'`"{m[1]}"`' if m[1] else f"`{m[2]}`", text)

    def row(name, option):
        default = "" if option.default is None else f"`{option.default!r}`".replace("'", '"')
        return f"`{name}`", literals(option.kind.description), default, f"{option.help[0].upper()}{option.help[1:]}."

    return _table(("Option", "Values", "Default", "Meaning"), [row(*item) for item in table.items()])


def tables():
    """Returns each table's Markdown by its name."""
    shared = {
        name: option
        for spec in TARGETS.values()
        for name, option in target_options(spec).items()
        if name not in spec.table
    }
    return {
        "builders": _builders(),
        "source formats": _sources(),
        "model options": _options(MODEL_OPTIONS),
        "options of every target": _options(shared),
        **{f"{spec.builder} options": _options(spec.table) for spec in TARGETS.values()},
    }


def updated(text):
    """Returns a page's text with its tables up to date."""
    current = tables()
    return GENERATED.sub(lambda match: match[1] + current[match["name"]] + match[3], text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(updated(page.read_text(encoding="utf-8")), encoding="utf-8", newline="\n")
