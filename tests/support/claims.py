"""A plugin by which several pytest processes share tests, the broadest coverage first.

A process claims a test by making a file with its number in $CLAIMS, and then writes the outcome there.
"""

import json
import os
from collections import Counter
from pathlib import Path

import pytest

FOLDER = Path(os.environ["CLAIMS"])
_reports = []


def _case(item):
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    return parameters.get("ranks", 2), parameters.get("algorithm")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Keeps 1 and 2 ranks, and for a test that takes neither, the fewest that it takes."""
    fewest, turns, keys = {}, Counter(), {}
    for item in items:
        fewest[item.function] = min(fewest.get(item.function, 99), _case(item)[0])
    for item in items:
        ranks, algorithm = _case(item)
        if ranks <= max(2, fewest[item.function]) and not item.get_closest_marker("mpi"):
            is_slow = bool(item.get_closest_marker("slow"))
            is_repeat = ranks == 1 or algorithm == "native"
            turns[group := (is_repeat, is_slow, item.function)] += 1
            keys[item] = is_repeat, is_slow, turns[group]
    turns.clear()
    for item, key in keys.items():  # One test of each file, and then the next of each.
        turns[key, item.path] += 1
        keys[item] = *key, turns[key, item.path]
    items[:] = sorted(keys, key=keys.get)


def pytest_collectreport(report):
    if report.failed:
        _write(
            f"collecting-{report.nodeid.replace('/', '-')}", [report.nodeid, report.longreprtext]
        )


def pytest_runtest_logreport(report):
    _reports.append(report)


def pytest_runtestloop(session):
    _write("tests", [item.nodeid for item in session.items])
    for number, item in enumerate(session.items):
        try:
            with open(FOLDER / str(number), "x") as claim:
                json.dump({"outcome": "running", "process": os.getpid()}, claim)
        except FileExistsError:
            continue
        _reports.clear()
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        worst = max(_reports, key=lambda report: (report.failed, report.skipped))
        _write(str(number), {"outcome": worst.outcome, "text": worst.longreprtext})
        if worst.failed and "CUDA" in worst.longreprtext:  # It may have spoiled the context.
            break
    return True


def _write(name, value):
    draft = FOLDER / f"draft-{os.getpid()}"
    draft.write_text(json.dumps(value))
    draft.replace(FOLDER / name)
