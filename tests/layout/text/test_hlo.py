import numpy as np
import pytest
from support import draw

import mpishard as ms
from mpishard import Mesh, Sharding

LINE = Mesh((4,), ("x",))
SQUARE = Mesh((2, 2), ("x", "y"))
WIDE = Mesh((2, 3), ("x", "y"))


def blocks(sharding, shape, ranks):
    return [sharding._layout(shape).box(rank) for rank in ranks]


@pytest.mark.parametrize(
    ("text", "axes"),
    [
        ("{replicated}", []),
        ("{devices=[2,3]<=[6]}", ["x", "y"]),
        ("{devices=[3,2]<=[2,3]T(1,0)}", ["y", "x"]),
        ("{devices=[1,6]<=[2,3]T(1,0)}", [None, ("y", "x")]),
        ("{devices=[2,1,3]<=[6] last_tile_dim_replicate}", ["x"]),
        ("{devices=[3,1,2]<=[2,3]T(1,0) last_tile_dim_replicate}", ["y"]),
    ],
)
def test_text_that_the_mesh_can_express_stays_on_it(text, axes):
    sharding = Sharding.from_hlo(text, WIDE)
    assert sharding.mesh is WIDE
    assert sharding == Sharding(WIDE, *axes, cuts="ceil")
    assert sharding.to_hlo((7, 5)) == text


@pytest.mark.parametrize(
    ("text", "owners"),
    [
        ("{devices=[2,3]5,1,0,4,2,3}", [[5, 1, 0], [4, 2, 3]]),
        ("{devices=[2,3]<=[2,3]T(1,0)}", [[0, 3, 1], [4, 2, 5]]),
        ("{devices=[3,2]<=[6]}", [[0, 1], [2, 3], [4, 5]]),
    ],
)
def test_other_text_gets_a_mesh_of_its_own(text, owners):
    sharding, shape = Sharding.from_hlo(text, WIDE), np.shape(owners)
    assert sharding.mesh.shape == shape
    assert sharding.owner(shape, np.indices(shape)).tolist() == owners
    assert sharding.to_hlo(shape) == text


def test_cuts_are_ceil():
    sharding = Sharding.from_hlo("{devices=[4]<=[4]}", SQUARE)
    assert [len(box[0]) for box in blocks(sharding, (5,), range(4))] == [2, 2, 1, 0]


def test_devices_are_the_meshs_ranks_in_rising_order():
    mesh = Mesh((3,), ("x",), ranks=[7, 2, 5])
    sharding = Sharding.from_hlo("{devices=[3]1,2,0}", mesh)
    assert sharding.owner((3,), [[0, 1, 2]]).tolist() == [5, 7, 2]
    assert sharding.to_hlo((3,)) == "{devices=[3]1,2,0}"
    assert Sharding.from_hlo("{devices=[3]1,2,0}", sharding.mesh).index((3,), 7) == (slice(1, 2),)
    alone = Sharding.from_hlo("{maximal device=2}", mesh)
    assert alone.mesh.ranks == (7,)
    assert alone.to_hlo((3,), mesh=mesh) == "{maximal device=2}"
    with pytest.raises(ms.ShardingError, match="on one device or on all"):
        sharding.to_hlo((3,), mesh=LINE)


@pytest.mark.spmd(4)
@pytest.mark.parametrize("text", ["{maximal device=2}", "{devices=[2,2]3,0,1,2}"])
def test_a_derived_mesh_runs_where_the_given_one_does(text):
    mesh, whole = ms.make_mesh((4,), ("x",)), np.arange(15).reshape(3, 5)
    sharding = Sharding.from_hlo(text, mesh)
    assert sharding.mesh.rank == mesh.rank
    assert sharding.to_hlo(whole.shape) == text
    np.testing.assert_array_equal(ms.shard(whole, sharding).gather(), whole)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff{ devices = [1,\t2, 2]\r\n<=\u00a0[4] last_tile_dim_replicate }\r\n",
        "// {manual}\n{devices=[1,2,/*index=2*/2]0,1,3,2 last_tile_dim_replicate} // it's \"x",
        "%result = {devices=[1,2,2]<=[4] last_tile_dims={replicated}}",
        "sharding={devices=[1,2,2,1]<=[4] last_tile_dims={replicated, replicated}},",
        '"{devices=[1,2,2]<=[4] last_tile_dim_replicate shard_as 3}"',
        '{devices=[1,2,2]<=[4] last_tile_dim_replicate metadata={{op_name="}\\"//"}, {a=1}}}',
        "  ROOT %sharding.1 = f32[8,4]{1,0} add(f32[8,4]{1,0} %a, %b), sharding={devices=[1,2,2]"
        '<=[4] last_tile_dim_replicate}, metadata={op_name="sharding={manual}" source_line=3}',
        '%arg0: tensor<8x4xf32> {jax.arg_info = "x", mhlo.sharding = "{devices=[1,2,2]<=[4] '
        r'last_tile_dim_replicate metadata={op_name=\22a}\\\22\\\\\22}}"} loc("f.py":1:2)',
        r'mhlo.sharding = "{devices=[1,2,2]<=[4] last_tile_dim_replicate metadata={a=\"}\"}}"',
    ],
)
def test_pasted_text(text):
    assert Sharding.from_hlo(text, SQUARE) == Sharding(SQUARE, None, "x", cuts="ceil")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1, column 1: expected '{'.* the text ends"),
        ("\r\n\r\n {devices=[4]0,1,2,x}", "line 3, column 20: expected a device.*found 'x'"),
        ('mhlo.sharding = "{devices=[4]<=[5]}"', "column 32: the iota has 5 devices for 4"),
        ("{devices=[4]0,1,2}", "3 devices are listed for 4 tiles"),
        ("{devices=[4]0,2,2,3}", "device 2 is listed more than once"),
        ("{devices=[4]0,1,2,4}", "no device 4"),
        ("{maximal device=4}", "no device 4"),
        ("{maximal device=-1}", "expected a device"),
        ("{maximal}", "expected 'device'"),
        ("{devices=[2]<=[2]}", "for 2 devices, but the mesh has 4 ranks"),
        ("{devices=[4,0]<=[4]}", "at least 1"),
        ("{devices=[]<=[4]}", "list is empty"),
        ("{devices=[4]<=[2,2]T(1,1)}", "not a permutation"),
        ("{devices=[4]<=[4] last_tile_dims={replicated,replicated}}", "more entries"),
        ("{devices=[2,2]<=[4] last_tile_dims={tiled}}", "subgroup type"),
        ("{replicated device=1}", "expected '}'"),
        ("{replicated} {replicated}", "nothing after"),
        ("a, sharding={replicated}\nb, sharding={replicated}", "line 2.* 2 shardings"),
        ('{replicated metadata={a="}}', "string is never closed"),
        ("{replicated /* }", "comment is never closed"),
        ("{{replicated}, {replicated}}", "tuple shardings"),
        ("{manual}", "manual shardings"),
        ("{devices=[2,2]<=[4] last_tile_dims={manual}}", "manual shardings"),
        ("{unknown shard_as 1}", "unknown shardings"),
        ("{unreduced}", "unreduced shardings"),
        ("{mesh['a'=2,'b'=2], [{'a'}, {'b'}]}", "named-mesh shardings"),
        ('#sdy.sharding<@m, [{"x"}, {}]>', "Shardy"),
        ("shard.sharding @g split_axes = [[0]]", "from_mlir"),
        (b"{replicated}", "must be a str"),
        ("{devices=[99999,99999]<=[9999800001]}", "limit of 65,536"),
        pytest.param(" " * 1_000_001, "at most 1,000,000 characters", id="long"),
        pytest.param("{devices=[" + "9" * 9999 + "]0}", "9,999 digits", id="digits"),
        pytest.param("{devices=[" + "1," * 99 + "4]<=[4]}", "limit of 32", id="dimensions"),
        pytest.param("{replicated metadata=" + "{" * 9999, "never closed", id="deep"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ms.ShardingError, match=message):
        Sharding.from_hlo(text, LINE)


def test_to_hlo_judges_by_the_blocks():
    assert Sharding(LINE, "x").to_hlo((11,)) == "{devices=[4]<=[4]}"
    assert Sharding(LINE, "x", cuts=[0, 2, 4, 5, 5], halo=[0]).to_hlo(5) == "{devices=[4]<=[4]}"
    for sharding, message in [
        (Sharding(LINE, "x"), r"cuts \[0, 3, 6, 8, 10\]"),
        (Sharding(LINE, "x", cuts="ceil", halo=1), "halo"),
        (Sharding(LINE, partial="x"), "partial"),
    ]:
        with pytest.raises(ms.ShardingError, match=message):
            sharding.to_hlo((10,))


def test_round_trips_keep_every_block():
    rng, written = np.random.default_rng(0), 0
    for _ in range(400):
        count = draw.pick(rng, [1, 4, 6, 8, 12])
        mesh, shape = draw.mesh(rng, count, Mesh), draw.shape(rng)
        sharding = draw.sharding(rng, mesh, shape)
        in_order = Mesh(mesh.size, "all", ranks=sorted(mesh.ranks))
        wanted = blocks(sharding, shape, range(count))
        if wanted != blocks(sharding._replace(cuts="ceil"), shape, range(count)):
            with pytest.raises(ms.ShardingError, match="cannot say the cuts"):
                sharding.to_hlo(shape)
            continue
        written += 1
        again = Sharding.from_hlo(sharding.to_hlo(shape, mesh=mesh), mesh)
        assert again.mesh is mesh
        assert blocks(again, shape, range(count)) == wanted
        if mesh.size > 1:
            again = Sharding.from_hlo(sharding.to_hlo(shape), in_order)
            assert blocks(again, shape, range(count)) == wanted
    assert written > 100
