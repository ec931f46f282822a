"""Runs the workloads over several rank counts, and keeps what is measured."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mpishard.bench.jobs import JobFailed, run_job
from mpishard.bench.sizes import WORKLOADS

RESULTS_VERSION = 1
CONTESTANTS = ("mpishard", "plain")
_CASE_SECONDS = 0.5
_SURVEY_SECONDS = 180


@dataclass(kw_only=True)
class Sweep:
    """A sweep and its results so far. The fields are those of results.json."""

    version: int = RESULTS_VERSION
    started: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    ranks: Sequence[int]
    """In rising order."""
    scaling: str
    size: int
    device: str
    hardware: list[dict[str, Any]] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    network: dict[str, Any] | None = None
    measurements: list[dict[str, Any]] = field(default_factory=list)
    failures: list[dict[str, Any]] = field(default_factory=list)

    def survey(self) -> None:
        """Learn the machine from the largest job that starts, which spans the most nodes."""
        counts = sorted({*self.ranks, 2}, reverse=True)
        for ranks in counts:
            try:
                found = run_job(ranks, "survey", _SURVEY_SECONDS, device=self.device)
            except JobFailed:
                if ranks == counts[-1]:
                    raise
            else:
                self.hardware, self.versions = found["hardware"], found["versions"]
                self.network = found["network"]
                return

    def measure(self, work: str, ranks: int) -> None:
        workload = WORKLOADS[work]
        try:
            found = run_job(
                ranks,
                "time_case",
                case=workload.case,
                device=self.device,
                side=workload.side(self.size, ranks, self.scaling),
                duration=_CASE_SECONDS,
                links=self.network and self.network["links"],
            )
        except JobFailed as error:
            self.failures.append({"work": work, "ranks": ranks, "message": str(error)})
            return
        run = {"work": work, "ranks": ranks, **found}
        self.measurements.append(run)
        first = self.runs_of(work)[0]
        run["efficiency"] = {
            who: self._rate(run, who) / self._rate(first, who) for who in CONTESTANTS
        }

    def runs_of(self, work: str) -> list[dict[str, Any]]:
        return [run for run in self.measurements if run["work"] == work]

    def save(self, path: Path) -> None:
        draft = path.with_name(f".{path.name}.part")  # A batch job can be ended at any moment.
        draft.write_text(json.dumps(asdict(self), indent=2) + "\n")
        draft.replace(path)

    def _rate(self, run: dict[str, Any], who: str) -> float:
        """By elements, so that the rounding of sizes does not show as efficiency."""
        share = WORKLOADS[run["work"]].share(run["cells"], run["ranks"], self.scaling)
        return share / float(run["seconds"][who])
