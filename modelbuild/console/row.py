"""A running step, in the words that a bar and a plain line share."""

import time
from dataclasses import dataclass, field

from modelbuild.base import progress
from modelbuild.base.amounts import file_size
from modelbuild.base.messages import displayable


@dataclass(eq=False, repr=False)
class Row:
    title: str
    started: float = field(default_factory=time.monotonic)
    report: progress.Report = field(default_factory=progress.Report)
    last_line: float = 0.0  # how long it had run when a plain line was last printed

    def update(self, report: progress.Report) -> None:
        self.report = report

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def elapsed(self) -> str:
        return "{}:{:02}".format(*divmod(int(self.seconds), 60))

    @property
    def activity(self) -> str:
        return displayable(self.report.activity)

    @property
    def count(self) -> str:
        """How far the activity has come, as in `12/200 samples`."""
        _, done, total, unit = self.report
        amounts = [done, total] if total else [done] if done else []
        if unit == progress.BYTES:
            return "/".join(map(file_size, amounts))
        return f"{'/'.join(map(str, amounts))} {unit}".strip() if amounts else ""
