"""Messages spell options as their reader writes them."""

import argparse
import ast
import json
import random
import re
import shlex

import pytest

from modelbuild.base.mentions import DEPLOYMENT_KEYS, Language, mention, mention_builder, spoken
from modelbuild.cli import flags
from modelbuild.plan.catalog import TARGETS
from modelbuild.plan.deployment.description import _NET_KEYS
from modelbuild.plan.pipeline import MODEL_OPTIONS, target_options
from tests.support.checking import cnn, command, samples, source
from tests.support.graphs import weights
from tests.support.project import CHECKOUT, Project

OPTIONS = {*MODEL_OPTIONS, *(name for target in TARGETS.values() for name in target_options(target))}
ANY, COMPOUND = "|".join(OPTIONS), "|".join(name for name in OPTIONS if "_" in name)
KEYWORD = rf"`({ANY})`|\b({ANY})=|\b({COMPOUND})\b|\benv\.[A-Z]|`scons\b|lock-models"
FLAG = rf"(?<![\w-])--(no-)?({ANY.replace('_', '-')}|to|write-lock)\b"
# Text that has one kind of reader, and what it may therefore spell out.
ONE_READER = {
    "base/mentions.py": (KEYWORD, FLAG),
    "cli/": (FLAG,),
    "cli/init.py": (KEYWORD, FLAG),  # it writes an SConstruct
    "cli/verify.py": (KEYWORD, FLAG),  # only a builder writes a release
    "scons/": (KEYWORD,),
}
NO_MESSAGES = ("# What calibration measured.", "the net's dsp_mode argument")  # a lock's heading, and MACE's own name


def modules():
    package = CHECKOUT / "modelbuild"
    return {path.relative_to(package).as_posix(): path.read_text("utf-8") for path in package.rglob("*.py")}


def spelt_out(name, code):
    """Yields the strings of a module that spell an option in one language. Docstrings are for no user."""
    allowed = {pattern for start, patterns in ONE_READER.items() if name.startswith(start) for pattern in patterns}
    docstrings = set()
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Expr):
            docstrings.add(node.value)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            is_prose = re.search(r"[ =`]", node.value) and not node.value.startswith(NO_MESSAGES)
            if is_prose and any(re.search(pattern, node.value) for pattern in {KEYWORD, FLAG} - allowed):
                yield f"{name}:{node.lineno}: {node.value}"


def test_no_message_spells_an_option_out():
    found = [text for module in modules().items() for text in spelt_out(*module)]
    assert found == [], "use modelbuild.base.mentions"


def test_what_is_mentioned_exists():
    code = "\n".join(modules().values())
    for function, known in {"mention": OPTIONS, "mention_builder": {t.builder for t in TARGETS.values()}}.items():
        assert set() < set(re.findall(rf"""{function}\(\s*["'](\w+)""", code)) <= known
    assert DEPLOYMENT_KEYS.keys() <= OPTIONS
    assert set(DEPLOYMENT_KEYS.values()) <= set(_NET_KEYS)
    assert all(target.builder.lower() == target.name for target in TARGETS.values())


@pytest.mark.parametrize(
    "text", ["Give `samples`.", "use check=False", "Set input_ranges.", "add --lock", "env.Onnx()"]
)
def test_a_spelt_out_option_is_found(text):
    assert list(spelt_out("stages/new.py", f"raise ModelError(f'{{name}}: {text}')"))


@pytest.mark.parametrize(
    ("mentioned", "spellings"),
    [
        (mention("samples"), ["`samples`", "--samples", "`validation_inputs_data`"]),
        (mention("outputs", ["a", "b"]), ["outputs=['a', 'b']", "--outputs a,b", '`output_tensors: ["a", "b"]`']),
        (mention("check", False), ["check=False", "--no-check", "check=False (which has no key in a deployment file)"]),
        (
            mention_builder("Onnx", precision="uint8"),
            [
                'env.Onnx(precision="uint8")',
                "--to onnx --precision uint8",
                'env.Onnx(precision="uint8") in an SConstruct',
            ],
        ),
    ],
)
def test_each_language_has_its_spelling(mentioned, spellings):
    theirs = "'outputs=' `inputs` --lock \ufdd0"
    assert [spoken(f"{theirs}{mentioned}.", language) for language in Language] == [f"{theirs}{s}." for s in spellings]


@pytest.mark.parametrize("seed", range(40))
def test_a_mentioned_value_can_be_pasted_whatever_its_names(seed):
    rng, letters = random.Random(seed), "ab1/:" + "-,= '\"[]{}$\\\n\x1b\ufdd0\ufdd1\ufdd2数" * (seed % 2)
    names = sorted({"".join(rng.choices(letters, k=rng.randint(1, 4))) for _ in range(1 + seed % 3)})
    parser = argparse.ArgumentParser()
    flags.add(parser, "", MODEL_OPTIONS)
    for option, value in {"outputs": names, "inputs": {name: [None, 3] for name in names}}.items():
        words = shlex.split(spoken(mention(option, value), Language.FLAGS))
        assert flags.options(parser.parse_args(words), MODEL_OPTIONS)[option] == value
        assert eval(f"dict({spoken(mention(option, value), Language.KEYWORDS)})") == {option: value}


def test_a_workers_error_has_keywords_in_scons_and_flags_in_the_shell(tmp_path):
    project = Project(tmp_path, "env.NetDef('out', 'm.onnx')")
    source(project / "m.onnx", "(float[1,4,H] x) => (float[1,4,H] y) { y = Relu(x) }")
    assert "inputs={'x': [1, 4, <H>]}" in project.fails().log
    refused = command("convert", project / "m.onnx", "--to", "netdef", "-o", project / "out").err
    assert ("--inputs 'x=1,4,<H>'" in refused, "inputs=" in refused) == (True, False)


def test_a_cached_note_has_the_language_of_whoever_retrieves_it(tmp_path):
    project = Project(tmp_path, "CacheDir('cache')\nenv.Onnx('out', 'm.onnx', samples='one.npz')")
    cnn(project / "m.onnx")
    samples(project / "one.npz", image=weights(1, 4, 8, 8))
    words = ("m.onnx", "--to", "onnx", "-o", "out", "--samples", "one.npz", "--cache-dir", "cache")
    assert "Give several in --samples." in project.modelbuild("convert", *words).log
    assert "`samples`" in json.loads((project / "out.onnx.check.json").read_text())["weak"][0]
    build = project.build()
    assert ("Give several in `samples`." in build.log, build.steps) == (True, [])


def deployed(folder, text, settings):
    source(folder / "m.onnx", text, w=weights(4, 3, 1, 1))
    net = "platform: onnx, model_file_path: m.onnx, runtime: cpu, input_tensors: x, output_tensors: y"
    (folder / "d.yml").write_text(f"models: {{m: {{{net}, output_shapes: [1, 256], {settings}}}}}")
    return command("convert", "--config", folder / "d.yml", "-o", folder / "out")


CONV = "(float[{}] x) => (float[1,256] y) {{ c = Conv(x, w) y = Flatten(c) }}"


@pytest.mark.parametrize(
    "text",
    [
        CONV.format("1,3,8,8"),
        CONV.format("1,3,4,4"),
        CONV.format("N,C,H,W"),
        "(float[1,3,8,8] x) => (float[1,192] y) { y = Flatten(x) }",
    ],
)
def test_a_channels_first_shape_with_no_format_is_pointed_to_the_key(tmp_path, text):
    refused = deployed(tmp_path, text, "input_shapes: [1, 3, 8, 8]")
    assert (refused.status, "add input_data_formats: NCHW" in refused.err) == (1, True)


@pytest.mark.parametrize("shape", ["[1, 3, 8, 8], input_data_formats: NCHW", "[1, 8, 8, 3]"])
def test_a_shape_in_its_format_builds(tmp_path, shape):
    assert deployed(tmp_path, CONV.format("1,3,8,8"), f"input_shapes: {shape}").status == 0


def test_a_deployment_files_errors_name_its_keys(tmp_path):
    refused = deployed(tmp_path, CONV.format("1,3,8,8"), "input_shapes: [1, 8, 8, 3], quantize: 1").err
    assert ("`quantize_range_file`" in refused, "calibration" in refused) == (True, False)


def test_scons_speaks_the_keys_of_a_deployment_file_too(tmp_path):
    deployed(tmp_path, CONV.format("1,3,8,8"), "input_shapes: [1, 8, 8, 3], quantize: 1")
    assert "`quantize_range_file`" in Project(tmp_path, "env.ModelConfig('out', 'd.yml')").fails().log
