"""Schedules as objects: JSON, proofs, and times."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support import draw, jobs

import mpishard as ms
from mpishard import Sharding
from mpishard.planner.parts import Piece
from mpishard.planner.route import Route

LINE = ms.Mesh((4,), ("x",))
MESH = ms.Mesh((2, 3), ("x", "y"))
ROWS, COLUMNS = Sharding(LINE, "x"), Sharding(LINE, None, "x", halo=1)
SAMPLES = {
    "move": (
        (9, 8),
        [("é", ">f4", (2,))],
        ROWS,
        Sharding(ms.Mesh((2,), "r", ranks=[3, 1]), None, "r", halo=1),
    ),
    "reduce": (
        (60, 70),
        "f8",
        Sharding(MESH, "x", partial="y", reduction="max"),
        Sharding(MESH, partial="x"),
    ),
}


def transposition():
    return ms.plan((9, 8), float, ROWS, COLUMNS, boundary="reflect")


def test_random_schedules_verify_and_survive_json():
    rng = np.random.default_rng(0)
    for _ in range(250):
        shape, mesh = draw.shape(rng)[:3], draw.mesh(rng, 12, ms.Mesh)
        other = mesh if rng.random() < 0.6 else draw.mesh(rng, 12, ms.Mesh)
        source, target = (
            draw.sharding(
                rng, each, shape, rng.random() < 0.3, draw.some_axes(rng, each)[: rng.integers(3)]
            )
            for each in (mesh, other)
        )
        partial = source.partial or target.partial
        modes = [draw.pick(rng, draw.MODES) for _ in shape] if all(shape) and not partial else None
        dtype = "c16" if partial else draw.pick(rng, draw.DTYPES)
        schedule = ms.plan(
            shape, dtype, source, target, boundary=modes, max_scratch=draw.pick(rng, [None, 999])
        )
        schedule.verify()
        again = ms.Schedule.from_json(schedule.to_json())
        assert (again, again.cost, str(again)) == (schedule, schedule.cost, str(schedule))


@pytest.mark.parametrize("name", SAMPLES)
def test_version_1_opens(name):
    text = (jobs.ROOT / "tests" / "samples" / f"schedule-v1-{name}.json").read_text()
    stored = ms.Schedule.from_json("\ufeff" + text.replace("\n", "\r\n"))
    shape, dtype, source, target = SAMPLES[name]
    assert (stored.shape, stored.dtype, stored.source, stored.target) == (
        shape,
        np.dtype(dtype),
        source,
        target,
    )
    assert [step.op for step in stored.steps] == {
        "move": ["exchange", "update_halo"],
        "reduce": ["all_reduce"],
    }[name]
    stored.verify()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-9], "Expecting|Unterminated"),
        (lambda text: "[" * 100_000, "recursion|Stack overflow"),
        (lambda text: "[]", "mpishard.schedule"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2.*upgrade"),
        (lambda text: text.replace('"version": 1, ', ""), "'version' is missing"),
        (lambda text: text.replace("<f8", "|O"), "dtype object"),
        (lambda text: text.replace("all_to_all", "teleport"), "no step called 'teleport'"),
        (lambda text: text.replace('"shape": [4]', '"shape": [4000000000]'), "the limit is"),
    ],
)
def test_bad_json(change, message):
    with pytest.raises(ms.ShardingError, match=message):
        ms.Schedule.from_json(change(transposition().to_json()))


def places(value):
    for key in (
        range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    ):
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_json_raises_only_our_error(name):
    rng, text = np.random.default_rng(0), ms.plan(*SAMPLES[name]).to_json()
    refused = 0
    for _ in range(400):
        fields = json.loads(text)
        holder, key = draw.pick(rng, list(places(fields)))
        holder[key] = draw.pick(
            rng, [None, 0, 1, 3, -1, 2.5, "x", "y", "wrap", [], [0], ["x"], {}, [[]]]
        )
        try:
            ms.Schedule.from_json(json.dumps(fields)).verify()
        except ms.ShardingError:
            refused += 1
    assert refused > 250


def test_verify_catches_wrong_steps():
    good = transposition()
    move, halo = good.steps
    elsewhere = ms.plan((9, 8), float, Sharding(LINE, "x", cuts="ceil"), COLUMNS).steps
    for steps, message in [
        ((), "never written"),
        ((move,), "ghost cells are filled by None"),
        ((halo, move), "not in place yet"),
        ((move, move, halo), "does not start from what the ranks hold"),
        ((move, halo, halo), "written already"),
        ((*elsewhere, halo), "does not start from what the ranks hold"),
        (
            (replace(move, pattern=move.pattern._replace(op="all_gather")), halo),
            "its layouts make it",
        ),
        ((replace(move, dtype=np.dtype("f4")), halo), "it moves float32"),
    ]:
        with pytest.raises(ms.ShardingError, match=message):
            replace(good, steps=steps).verify()


def test_verify_catches_a_reduction_left_out():
    source = Sharding(MESH, partial=("x", "y"))
    half = ms.plan((6,), int, source, Sharding(MESH, partial="y"))
    with pytest.raises(ms.ShardingError, match="does not start from"):
        replace(half, target=Sharding(MESH)).verify()


def test_verify_catches_terms_that_are_mixed():
    rows, tiles, columns = Sharding(MESH, "y"), Sharding(MESH, "y", "x"), Sharding(MESH, None, "y")
    good = ms.plan(
        (6, 6), int, *(Sharding(MESH, *each.axes, partial="x") for each in (rows, columns))
    )
    detour = ms.plan((6, 6), int, rows, tiles).steps + ms.plan((6, 6), int, tiles, columns).steps
    with pytest.raises(ms.ShardingError, match="mixes terms"):
        replace(good, steps=detour).verify()


def test_traffic_within_nodes_is_that_of_the_parts():
    rng = np.random.default_rng(1)
    for _ in range(100):
        shape, mesh = draw.shape(rng, least=1)[:3], draw.mesh(rng, 12, ms.Mesh)
        other = mesh if rng.random() < 0.5 else draw.mesh(rng, 12, ms.Mesh)
        source, target = (
            draw.sharding(rng, mesh, shape),
            draw.sharding(rng, other, shape, halo=True),
        )
        for step in ms.plan(shape, "u1", source, target, boundary="wrap").steps:
            ranks = np.array(step.route.traffic.ranks)
            parts = [
                {m.peer: m.elements for m in step.part(rank).receives} for rank in ranks.tolist()
            ]
            for peer in range(12):
                found = step.route.elements_from(np.full_like(ranks, peer)) * (ranks != peer)
                assert found.tolist() == [part.get(peer, 0) for part in parts]


def _astray(part):
    ((source, target),) = part.keeps
    return part._replace(keeps=(Piece((source[0], range(4, 6)), target),))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda part: part._replace(sends=part.sends[1:]),
            "what rank 1 sends is not what rank 0 receives",
        ),
        (
            lambda part: part._replace(receives=part.receives[1:]),
            "what rank 0 sends is not what rank 1",
        ),
        (lambda part: part._replace(keeps=()), "elements of rank 1 are never written"),
        (lambda part: part._replace(keeps=part.keeps * 2), "elements of rank 1 are written twice"),
        (_astray, "get the values of other elements"),
    ],
)
def test_verify_catches_a_wrong_part(monkeypatch, damage, message):
    sound = Route.part
    monkeypatch.setattr(
        Route, "part", lambda self, r: damage(sound(self, r)) if r == 1 else sound(self, r)
    )
    with pytest.raises(ms.ShardingError, match=f"step 1, all_to_all: .*{message}"):
        transposition().verify()


def test_times_within_and_between_nodes():
    schedule = ms.plan((4, 1000), "u1", ROWS, Sharding(LINE))

    def seconds(ranks_per_node):
        return schedule.cost_on(
            ms.Network(10, 1, ranks_per_node, node_latency=1, node_bandwidth=100)
        ).seconds

    far, near = 10 + 1000, 1 + 10
    assert [seconds(n) for n in (1, 2, 4)] == pytest.approx([3 * far, 2 * far + near, 3 * near])
    with pytest.raises(ms.ShardingError, match="bandwidths above 0"):
        ms.Network(bandwidth=0)


def test_thousands_of_ranks():
    grid, line = ms.Mesh((64, 64), ("x", "y")), ms.Mesh((4096,), ("x",))
    shape, elements = (65536, 65536), 65536**2
    tiles = ms.plan(shape, "u1", Sharding(grid, "x", "y"), Sharding(grid, "y", "x"))
    assert (tiles.cost.total_bytes, tiles.cost.messages) == (elements * 63 // 64, 1)
    assert len(tiles.steps[0].part(77).sends) == 1
    tiles.verify()
    rows = ms.plan(shape, "u1", Sharding(line, "x"), Sharding(line, None, "x"))
    assert (rows.cost.total_bytes, rows.cost.messages) == (elements * 4095 // 4096, 4095)
    assert len(rows.to_json()) < 100_000
