import io
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from modelbuild.base import progress
from modelbuild.base.progress import Report
from modelbuild.console import display
from modelbuild.console.bars import Bars
from modelbuild.console.display import Lines, showing
from modelbuild.console.row import Row
from modelbuild.execution.interpreter import Interpreter
from modelbuild.execution.pool import Pool
from tests.support.checking import cnn, convert, samples
from tests.support.graphs import weights


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def terminal(monkeypatch):
    for name in ("CI", "TTY_INTERACTIVE", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    return Terminal()


def test_a_task_counts_from_any_thread_and_hides_those_within_it():
    reports = []
    with progress.reporting_to(reports.append), progress.task("rounding", "layers", 1000) as advance:
        assert list(progress.track("ab", "inner")) == ["a", "b"]
        with ThreadPoolExecutor(4) as threads:
            threads.map(advance, [1] * 1000)
    assert {report.activity for report in reports[:-1]} == {"rounding"}
    assert reports[-2:] == [Report("rounding", 1000, 1000, "layers"), Report()]


def test_a_workers_reports_reach_the_caller_and_stay_out_of_its_notes(tmp_path, monkeypatch):
    stage = "from modelbuild.base.progress import track\ndef run(): return list(track('ab', 'spelling', 'letters'))"
    (tmp_path / "spelling.py").write_text(stage)
    monkeypatch.syspath_prepend(tmp_path)
    pool, reports = Pool(Interpreter.current(), 1), []
    with progress.reporting_to(reports.append):
        outcome = pool.perform({"module": "spelling", "files": {}, "options": {}, "traceback": True, "verbose": False})
    pool.close()
    assert outcome["notes"] == ["a", "b"]
    assert reports[-2:] == [Report("spelling", 2, 2, "letters"), Report()]


def test_calibration_and_the_check_count_their_samples(tmp_path, monkeypatch):
    reports = set()
    monkeypatch.setattr(Row, "update", lambda row, report: reports.add((row.title.split()[0], *report[1:])))
    data = samples(tmp_path / "s.npz", image=weights(5, 4, 8, 8))
    convert(cnn(tmp_path / "m.onnx"), "--precision", "uint8", "--calibration", data)
    assert {(step, 5, 5, "samples") for step in ("Calibrate", "Reference", "Check")} <= reports


@pytest.mark.parametrize(
    ("report", "status"),
    [
        (Report("comparing", 3, 8, "samples"), "comparing, 3/8 samples"),
        (Report("measuring", 2, None, "passes"), "measuring, 2 passes"),
        (Report("downloading", 999_990, 25_000_000, progress.BYTES), "downloading, 1.0 MB/25.0 MB"),
        (Report("compiling \x1b[2J"), "compiling \\x1b[2J"),
    ],
)
def test_a_report_in_words(monkeypatch, capsys, report, status):
    monkeypatch.setattr(Row, "seconds", 7)
    Lines().draw([Row("Check a", report=report)])
    assert capsys.readouterr().err == f"[0:07] Check a: {status}\n"


def test_a_narrow_terminal_keeps_each_bar_on_one_line_with_its_numbers(terminal, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    monkeypatch.setattr(sys, "stderr", terminal)
    bars = Bars()
    bars.draw([Row(f"Check {'long' * 20}", report=Report("running the artifact", 128, 3000, "samples"))])
    bars.close()
    assert (terminal.getvalue().count("\n"), "128/3000 samples" in terminal.getvalue()) == (1, True)


def test_plain_lines_start_late_and_grow_sparse(monkeypatch, capsys):
    row = Row("Qnn a.onnx")
    for second in range(201):
        monkeypatch.setattr(Row, "seconds", second)
        Lines().draw([row])
    times = ["0:05", "0:10", "0:20", "0:40", "1:20", "2:20", "3:20"]
    assert capsys.readouterr() == ("", "".join(f"[{at}] Qnn a.onnx: still running\n" for at in times))


def test_a_short_step_shows_nothing(terminal, monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(Row, "seconds", 0.9)
    with showing("Check a"):
        time.sleep(2 * display._SECONDS_BETWEEN_FRAMES)
    assert terminal.getvalue() == ""


@pytest.mark.parametrize(("variables", "has_bars"), [({}, True), ({"CI": "1"}, False), ({"TERM": "dumb"}, False)])
def test_long_steps_on_several_threads_are_shown_together(terminal, monkeypatch, variables, has_bars):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(Row, "seconds", 65)
    ended = threading.Event()

    def step(title):
        with showing(title):
            ended.wait()

    with ThreadPoolExecutor(2) as threads:
        threads.map(step, ["Check [red]a", "Qnn b"])
        deadline = time.monotonic() + 60
        while not ("[red]a" in terminal.getvalue() and "Qnn b" in terminal.getvalue()) and time.monotonic() < deadline:
            time.sleep(0.01)
        ended.set()
    shown = terminal.getvalue()
    assert ("Check [red]a" in shown, "Qnn b" in shown) == (True, True)
    assert ("\x1b" in shown, shown.endswith("\x1b[J")) == (has_bars, has_bars)
    assert sys.stderr is terminal


def test_other_output_keeps_its_stream_and_is_never_drawn_over(terminal, monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(sys, "stdout", piped := io.StringIO())
    bars, rows = Bars(), [Row("Check a")]
    bars.draw(rows)
    print("a step's line")
    print("half a note", end="", file=sys.stderr)
    bars.draw(rows)
    assert terminal.getvalue().endswith("\x1b[Jhalf a note")
    bars.close()
    assert (piped.getvalue(), sys.stdout) == ("a step's line\n", piped)
