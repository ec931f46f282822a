import json
import time

import pytest

import mpishard as ms
from mpishard.executor import runner
from mpishard.executor.diagnostics import trace
from mpishard.executor.diagnostics.profiling import Profile
from mpishard.executor.events import Event


@pytest.mark.spmd(2)
def test_the_profile_has_each_step_with_its_line():
    x = ms.zeros((4, 4), sharding=ms.Sharding(ms.make_mesh((2,), ("x",)), "x", halo=(1, 0)))
    with ms.profile() as outer:
        x.gather()
        with ms.profile() as inner:
            pass
        with ms.profile() as inner:
            x.update_halo("wrap")
        x.start_halo().wait()
        x.accumulate_halo()
    x.gather()
    assert [(event.op, event.bytes_received) for event in outer.events] == [
        ("all_gather", 64),
        ("update_halo", 64),
        ("update_halo", 32),
        ("accumulate_halo", 32),
    ]
    assert (outer.bytes_received, inner.bytes_received) == (192, 64)
    assert all(event.site.startswith(__file__) and event.seconds > 0 for event in outer.events)
    assert "4 steps, 192 B received" in str(outer)
    assert "test_profile.py:" in str(outer)


def test_print_ranks_lines_by_bytes_and_by_time():
    p = Profile(3, 4)
    p.events += [Event("permute", 100 * n, (8 - n) / 1e3, f"/a/job.py:{n}", 0) for n in range(1, 8)]
    p.events.append(Event("all_gather", 24, 0.0005, "/a/job.py:7", 0))
    assert str(p) == (
        "rank 3: 8 steps, 2.76 KiB received, 28.5 ms\n"
        "most bytes         received      time   steps\n"
        "  job.py:7            724 B    1.5 ms       2  permute, all_gather\n"
        "  job.py:6            600 B      2 ms       1  permute\n"
        "  job.py:5            500 B      3 ms       1  permute\n"
        "  job.py:4            400 B      4 ms       1  permute\n"
        "  job.py:3            300 B      5 ms       1  permute\n"
        "  and 2 more lines\n"
        "longest waits      received      time   steps\n"
        "  job.py:1            100 B      7 ms       1  permute\n"
        "  job.py:2            200 B      6 ms       1  permute\n"
        "  job.py:3            300 B      5 ms       1  permute\n"
        "  job.py:4            400 B      4 ms       1  permute\n"
        "  job.py:5            500 B      3 ms       1  permute\n"
        "  and 2 more lines"
    )


def test_print_tells_files_of_one_name_apart():
    p = Profile(0, 1)
    assert str(p) == "rank 0: 0 steps, 0 B received, 0 us"
    p.events += [Event("permute", 8, 1, f"/{folder}/job.py:1", 0) for folder in "ab"]
    assert "/a/job.py:1" in str(p)
    assert "/b/job.py:1" in str(p)


def entries(path, phase):
    return [entry for entry in json.loads(path.read_text())["traceEvents"] if entry["ph"] == phase]


@pytest.mark.spmd
def test_the_trace_has_a_track_for_each_rank(ranks, folder):
    x = ms.zeros(12, sharding=ms.Sharding(ms.make_mesh((-1,), ("x",)), "x", halo=1))
    with ms.profile() as p:
        p.save(folder / "empty.json")
        x.update_halo("wrap")
        x.gather()
    under_way = x.start_halo("wrap")
    p.save(folder / "trace.json")
    under_way.wait()

    assert entries(folder / "empty.json", "X") == []
    names = [e for e in entries(folder / "trace.json", "M") if e["name"] == "thread_name"]
    assert [e["args"]["name"] for e in names] == [f"rank {rank}" for rank in range(ranks)]
    steps = entries(folder / "trace.json", "X")
    assert min(step["ts"] for step in steps) == 0
    mine = [step for step in steps if step["tid"] == names[ms.rank()]["tid"]]
    assert [(step["name"], step["args"]) for step in mine] == [
        (event.op, {"bytes_received": event.bytes_received, "site": event.site})
        for event in p.events
    ]
    assert mine[0]["args"]["bytes_received"] == (16 if ranks > 1 else 0)
    assert mine[0]["dur"] == pytest.approx(p.events[0].seconds * 1e6, abs=1e-3)


def test_the_trace_aligns_clocks(tmp_path, monkeypatch):
    for module in (runner, trace):
        monkeypatch.setattr(
            module, "perf_counter", lambda: time.perf_counter() + (500, -9000, 7000)[ms.rank()]
        )

    def program():
        with ms.profile() as p:
            ms.zeros(6).gather()
        p.save(tmp_path / "trace.json")
        return p.events[0].start - (500, -9000, 7000)[ms.rank()]

    starts = ms.simulate(program, ranks=3)
    assert [step["ts"] / 1e6 for step in entries(tmp_path / "trace.json", "X")] == pytest.approx(
        [start - min(starts) for start in starts], abs=0.1
    )


@pytest.mark.spmd
def test_a_write_error_is_raised_on_every_rank(folder):
    with ms.profile() as p:
        ms.zeros(6).gather()
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        p.save(folder / "missing" / "trace.json")
    with pytest.raises(OSError, match="it is a folder"):
        p.save(folder)
    p.save(folder / "trace.json")
    assert [path.name for path in folder.iterdir()] == ["trace.json"]


def test_a_profile_is_saved_by_its_own_ranks(tmp_path):
    with pytest.raises(ms.MismatchError, match="recorded on rank 1 of 2"):
        ms.simulate(lambda: Profile(1, 2).save(tmp_path / "trace.json"), ranks=1)
