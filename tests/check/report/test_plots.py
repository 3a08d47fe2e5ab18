import random
from itertools import combinations, pairwise

import pytest

from modelbuild.base.amounts import quantity
from modelbuild.check.report import plots
from modelbuild.check.report.comparison import Candidate
from modelbuild.check.report.page import duration, percent


def candidate(letter="A", size=1.0, sqnr=None, agreement=None, errors=()):
    layers = [
        {"name": f"t{n}", "position": n, "error": error, "added_error": error - before}
        for n, (before, error) in enumerate(pairwise([0, *errors]))
    ]
    survey = {
        "bytes": size * 1000,
        "source": {"bytes": 1000},
        "accuracy": {"sqnr": sqnr, "agreement": agreement},
        "by_layer": {"layers": layers, "first_bad": None},
    }
    return Candidate(letter, letter, survey)


def trade_off(*candidates):
    return plots.trade_off(candidates, plots.size_axis(candidates))


def test_marks_lie_on_the_ticks_of_their_size_and_accuracy():
    plot = trade_off(candidate(size=0.25, sqnr=40), candidate(size=1, sqnr=200), candidate(size=2, sqnr=-5))
    xs, ys = dict(plot.x.ticks), dict(plot.y.ticks)
    assert [(xs[x], ys[y]) for x, y, _ in plot.marks] == [("25%", "40 dB"), ("100%", "≥ 100"), ("200%", "0 dB")]


def test_integer_outputs_are_plotted_by_their_agreement():
    plot = trade_off(candidate(agreement=0.75), candidate())
    assert [dict(plot.y.ticks)[mark.y] for mark in plot.marks] == ["75%"]


@pytest.mark.parametrize("seed", range(20))
def test_every_artifact_is_labelled_once_and_apart_from_the_others(seed):
    draw = random.Random(seed)
    letters = "ABCDEFGHIJKL"[: draw.randint(1, 12)]
    candidates = [
        candidate(letter, 2 ** draw.uniform(-3, seed / 2), draw.uniform(0, 140), errors=[draw.choice([0, 1e-3, 9])])
        for letter in letters
    ]
    plot, ends = trade_off(*candidates), plots.by_layer(candidates).labels
    assert sorted(each.letter for label in plot.labels for each in label.of) == list(letters)
    assert all(abs(a.x - b.x) >= 5 or abs(a.y - b.y) >= 8 for a, b in combinations(plot.labels, 2))
    assert all(0 < mark.x < 100 for mark in plot.marks)
    assert all(0 <= above.y <= below.y - 6 <= 94 for above, below in pairwise(ends))


@pytest.mark.parametrize("errors", [[0], [1e-3], [0, 1e-7, 250], [1e-4, 1e-2]])
def test_a_larger_error_lies_higher_and_inside_the_plot(errors):
    plot = plots.by_layer([candidate(errors=errors)])
    assert all(0 < x < 100 for x, _, _ in plot.lines[0].vertices)
    assert all(one.y > other.y for one, other in pairwise(plot.lines[0].vertices))
    assert (plot.y.ticks[0][0], plot.y.ticks[-1][0]) == (100, 0)


def test_a_deep_model_has_a_short_line_that_keeps_its_spike():
    plot = plots.by_layer([candidate(errors=[1e-2 if n == 1234 else 1e-6 for n in range(5000)])])
    (line,) = plot.lines
    assert (plot.depth, len(line.vertices) <= 121) == (5000, True)
    assert min(line.vertices, key=lambda vertex: vertex.y) == line.marks[0]
    assert line.marks[0].of["name"] == "t1234"


def test_figures_are_rounded_without_misleading():
    assert list(map(percent, [0, 0.001, 0.5, 0.999, 1])) == ["0%", "<1%", "50%", ">99%", "100%"]
    assert list(map(quantity, [0, 999, 1500, 999_999, 2 * 10**9])) == ["0", "999", "1.5 k", "1.0 M", "2.0 G"]
    assert list(map(duration, [4.2e-6, 0.0123, 2.5])) == ["4.2 µs", "12 ms", "2.5 s"]
