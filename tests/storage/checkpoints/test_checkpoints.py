"""What is saved comes back as it was, on any ranks; what cannot, is refused."""

import json
import zlib
from collections import OrderedDict, namedtuple
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
from support.oracle import assert_holds

import mpishard as ms

ELEMENTS = np.arange(7 * 5).reshape(7, 5) / 3
RECORD = np.dtype([("n", "u1"), ("größe", "f8", 2), ("long", "g")], align=True)
SAMPLE = Path(__file__).parents[2] / "samples" / "checkpoint-v1"


def plain_values():
    return {
        "numbers": [0, -1, 2**53 + 1, -(7**9000), 0.1, -0.0, 1e308, True, None],
        "odd": (float("nan"), float("inf"), -float("inf"), complex("nan-infj"), 1j),
        "text": ["", "é\n\0\udc80😀", b"\xff\0", np.str_("né"), np.bytes_(b"")],
        "scalars": [np.float32("nan"), np.float64(0.1), np.uint64(2**64 - 1), np.True_],
        "rarer": [np.longdouble(1) / 3, np.complex64(1j), np.datetime64("2001-02"), np.float16(1)],
        "arrays": [np.array(3), np.empty((0, 4), "i2"), ELEMENTS.T[::2], np.arange(3, dtype=">i4")],
        "large": [np.arange(3000.0).reshape(30, 100).T, np.arange(3000, dtype=">i4")],
        "records": [np.ones(2, RECORD), np.ones(300, RECORD), np.ones((), RECORD)[()]],
        "keys": {1: 1, (2, "a"): [], None: (), 0.5: {}, "tuple": OrderedDict(b=1, a=2)},
        "like a tag": {"float": "nan"},
    }


def assert_identical(found, wanted):
    assert type(found) is type(wanted)
    if isinstance(wanted, dict):
        assert_identical(list(found.items()), list(wanted.items()))
    elif isinstance(wanted, list | tuple):
        for pair in zip(found, wanted, strict=True):
            assert_identical(*pair)
    elif isinstance(wanted, np.ndarray | np.generic):
        np.testing.assert_array_equal(found, wanted, strict=True)
        assert np.isscalar(found) or found.flags.writeable
    else:
        assert found == wanted if type(wanted) is int else repr(found) == repr(wanted)


def layouts():
    mesh = ms.make_mesh((-1, -1), ("x", "y"))
    return [
        ms.Sharding(mesh, "x", "y", halo=1),
        ms.Sharding(mesh, None, ("y", "x"), cuts="ceil"),
        ms.Sharding(mesh, "y", partial="x"),
        ms.Sharding(mesh),
        ms.Sharding(ms.make_mesh((1,), ("x",), ranks=[ms.rank_count() - 1]), "x"),
    ]


@pytest.mark.spmd(algorithms=[""])
def test_plain_values_keep_their_types(folder):
    checkpoints = ms.Checkpoints(folder / "my rün" / "state")
    assert checkpoints.restore() is None
    checkpoints.save(np.int64(3), plain_values())
    assert_identical(checkpoints.restore(), (3, plain_values()))


@pytest.mark.parametrize(("before", "after"), [(1, 6), (2, 3), (3, 4), (4, 2), (6, 1)])
def test_any_layout_on_any_ranks(tmp_path, before, after):
    def save():
        arrays = [ms.shard(ELEMENTS, each) for each in layouts()]
        x = arrays[0]
        others = x.T, x[::-2, 1], x[:0], ms.shard(np.int8(4)), x > 3
        ms.Checkpoints(tmp_path).save(0, {"arrays": arrays, "others": others})

    def restore():
        shardings = layouts()[::-1]
        _, state = ms.Checkpoints(tmp_path).restore({"arrays": shardings})
        for x, sharding in zip(state["arrays"], shardings, strict=True):
            assert x.sharding == sharding
            assert_holds(x.reshard(layouts()[0]), ELEMENTS)
        wanted = ELEMENTS.T, ELEMENTS[::-2, 1], ELEMENTS[:0], np.array(4, "i1"), ELEMENTS > 3
        for x, whole in zip(state["others"], wanted, strict=True):
            assert x.sharding == ms.zeros(whole.shape).sharding
            assert_holds(x, whole)

    ms.simulate(save, before)
    ms.simulate(restore, after)


@pytest.mark.spmd(3, algorithms=[""])
def test_how_shardings_are_matched_with_the_state(folder):
    checkpoints, tiles = ms.Checkpoints(folder), layouts()[0]
    checkpoints.save(1, {"fields": {"u": ms.shard(ELEMENTS), "t": 0.5, "k": ELEMENTS}})
    for shardings in tiles, {"fields": tiles}, {"fields": {"u": tiles, "k": None}}:
        fields = checkpoints.restore(shardings)[1]["fields"]
        assert (fields["u"].sharding, type(fields["k"])) == (tiles, np.ndarray)
    assert_holds(checkpoints.restore({"fields": {"k": tiles}})[1]["fields"]["k"], ELEMENTS)
    for wrong, message in [
        ({"fields": {"U": tiles}}, r"state\['fields'\]\['U'\], which is not in .* 'u', 't', 'k'"),
        ({"fields": {"t": tiles}}, "no array there: it has 0.5"),
        ({"fields": {"u": {"v": tiles}}}, r"state\['fields'\]\['u'\]: expected a Sharding"),
        (ms.Sharding(tiles.mesh, None, None, "x"), r"cannot restore state\['fields'\]\['u'\]"),
    ]:
        with pytest.raises(ms.ShardingError, match=message):
            checkpoints.restore(wrong)
    with pytest.raises(TypeError, match="must be a Sharding, but is of type int"):
        checkpoints.restore(1)


def generators():
    kinds = np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox
    made = [np.random.Generator(kind([5, 2**70])) for kind in (*kinds, np.random.SFC64)]
    made.append(ms.random.default_rng(5))
    for each in made:
        each.random(3, np.float32), each.spawn(2)  # Leaves half a word waiting.
    return made


def assert_same_draws(found, wanted):
    for pair in zip(found, wanted, strict=True):
        assert type(pair[0]) is type(pair[1])
        draws = [(rng.random(None, np.float32), rng.spawn(1)[0].random()) for rng in pair]
        assert draws[0] == draws[1]


def test_generators_go_on_where_they_were(tmp_path):
    ms.simulate(lambda: ms.Checkpoints(tmp_path).save(0, generators()), 3)
    ms.simulate(lambda: assert_same_draws(ms.Checkpoints(tmp_path).restore()[1], generators()), 2)


@pytest.mark.spmd(3, algorithms=[""])
def test_what_differs_between_ranks_is_refused(folder):
    checkpoints, odd = ms.Checkpoints(folder), ms.rank() == 2
    checkpoints.save(1, "whole")
    for value in [
        0.5 + odd,
        1.0 if odd else 1,
        "x" * 999 + str(odd),
        np.float32(odd),
        np.arange(9999) == 9998 * odd,
        np.zeros(2, "i8" if odd else "f8"),
        [0] * odd,
        {odd: 0},
        np.random.default_rng(int(odd)),
        ms.random.default_rng(int(odd)),
        [ms.zeros(3), ms.zeros(4)][odd],
    ]:
        with pytest.raises(ms.MismatchError, match=r"(?s)on state\['a'\]\[1\].*ms.bcast"):
            checkpoints.save(2, {"a": [0, value], "b": ms.rank()})
    with pytest.raises(ms.MismatchError, match="the step:\n  ranks 0, 1: 2\n  rank 2: 3"):
        checkpoints.save(2 + odd, 0)
    with pytest.raises(ms.MismatchError, match="the folder"):
        ms.Checkpoints(folder / str(odd)).restore()
    with pytest.raises(ms.MismatchError, match="shardings"):
        checkpoints.restore([None, layouts()[0]][odd])
    assert checkpoints.restore() == (1, "whole")


@pytest.mark.spmd(2, algorithms=[""])
def test_padding_may_differ_between_ranks(folder):
    records = np.full(3 * RECORD.itemsize, ms.rank(), "u1").view(RECORD)
    for name in RECORD.names:
        records[name] = 1
    ms.Checkpoints(folder).save(0, records)
    assert_identical(ms.Checkpoints(folder).restore()[1], np.ones(3, RECORD))


@pytest.mark.spmd(2, algorithms=[""])
def test_what_cannot_be_restored_is_refused_on_every_rank(folder):
    checkpoints, loop = ms.Checkpoints(folder), []
    loop += loop, loop
    subclasses = namedtuple("Point", "x")(1), np.ma.array([1])
    overlapping = np.zeros(1, "i4,i4")[["f1", "f0"]]
    for value in {1}, print, np.array([None]), overlapping, loop, {object(): 1}, *subclasses:
        with pytest.raises(TypeError, match=r"cannot save .*state\['a'\]"):
            checkpoints.save(1, {"a": value if ms.rank() else 0})
    for step in -1, 1.5, "1", None:
        with pytest.raises(ValueError, match="the step must be a whole number"):
            checkpoints.save(step, 0)
    with pytest.raises(ValueError, match="keep must be a whole number of at least 1"):
        ms.Checkpoints(folder, keep=0)
    for call in checkpoints.restore, checkpoints.requested, lambda: checkpoints.save(1, 0):
        with pytest.raises(TypeError, match="Checkpoints cannot be used under jit"):
            ms.jit(lambda x: call()).lower(ms.zeros(2))
    with pytest.raises(NotADirectoryError, match="Name a folder"):
        ms.Checkpoints(__file__).restore()
    assert list(folder.iterdir()) == []


@pytest.mark.mpi(min_size=2)
def test_members_of_an_ensemble_keep_their_own(folder):
    from mpi4py import MPI

    member = ms.rank() % 2
    comm = MPI.COMM_WORLD.Split(member)
    rows = ms.Sharding(ms.make_mesh((-1,), ("x",), comm=comm), "x")
    checkpoints, x = ms.Checkpoints(folder / str(member)), ms.shard(ELEMENTS + member, rows)
    for step in range(1 + member):
        checkpoints.save(step, {"x": x, "y": x, "member": member})
        assert not checkpoints.requested()
    step, state = ms.Checkpoints(folder / str(member)).restore({"x": rows})
    assert step == state["member"] == member
    assert_holds(state["y"], ELEMENTS + member)
    with pytest.raises(ms.ShardingError, match="another communicator"):
        checkpoints.save(5, [x, ms.zeros(3)])
    comm.Free()


def sample_state():
    """tests/samples/checkpoint-v1 holds this as step 12."""
    plain = plain_values()
    small = {name: plain[name] for name in ("odd", "text", "scalars", "arrays", "keys")}
    return {
        "u": ms.shard(ELEMENTS),
        "rngs": [generators()[0], generators()[-1]],
        "plain": small | {"big": 2**70, "table": np.arange(513.0)},
    }


@pytest.mark.spmd(1, 3, algorithms=[""], real=False)
def test_the_sample_of_version_1():
    step, state = ms.Checkpoints(SAMPLE).restore({"u": layouts()[0]})
    assert step == 12
    assert_holds(state["u"], ELEMENTS)
    assert_identical(state["plain"], sample_state()["plain"])
    assert_same_draws(state["rngs"], sample_state()["rngs"])


def test_the_format_can_be_read_without_mpishard(tmp_path):
    ms.simulate(lambda: ms.Checkpoints(tmp_path).save(12, {"t": 0.5, "u": ms.shard(ELEMENTS)}), 2)
    save = tmp_path / "step-00000012.save-1"
    text, data = (save / "manifest.json").read_bytes(), (save / "array-0.npy").read_bytes()
    assert (save / "manifest.sha256").read_text() == f"{sha256(text).hexdigest()}  manifest.json\n"
    array = {"sharded": {"shape": [7, 5], "dtype": "<f8", "file": 0}}
    assert json.loads(text) == {
        "format": "mpishard checkpoint",
        "version": 1,
        "step": 12,
        "files": [{"bytes": len(data), "crc32": [zlib.crc32(data)]}],
        "state": {"dict": [["t", 0.5], ["u", array]]},
    }
    np.testing.assert_array_equal(np.load(save / "array-0.npy"), ELEMENTS)
