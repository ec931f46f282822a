import numpy as np
import pytest
from support import draw

import mpishard as ms
from mpishard import Mesh, Sharding

WIDE = Mesh((2, 3), ("x", "y"))
OP = "shard.sharding @g split_axes = "
OLD_OP = "mesh.sharding @g split_axes = "


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("shard.grid @g(shape = 2x3x10)", (2, 3, 10)),
        (
            '\ufeffmodule {\r\n  mesh.mesh @"a b"( shape=4 x\u00a02 ) {a = 1} loc(#loc1)\r\n}',
            (4, 2),
        ),
        (f"shard.grid @g(shape = 5) // five\n%0 = {OP}[[0]] : !shard.sharding", (5,)),
    ],
)
def test_grids(text, shape):
    assert Mesh.from_mlir(text) == Mesh(shape, ["axis0", "axis1", "axis2"][: len(shape)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shard.grid @g(shape = 2x?)", r"column 25: a grid size is dynamic \('\?'\)"),
        ("shard.grid @g(shape = 0x2)", "at least 1"),
        ("shard.grid @g(shape = 2 3)", r"expected '\)'"),
        ("shard.grid @g(shape = 2) x", "end of the statement"),
        ("shard.grid @g(shape = 999999x999999)", "limit of 65,536"),
        ("shard.grid @g(shape = 2)\nshard.grid @h(shape = 2)", "2 grids"),
        ('sdy.mesh @m = <["x"=2]>', "Shardy"),
        ("", "expected shard.grid"),
    ],
)
def test_refused_grids(text, message):
    with pytest.raises(ms.ShardingError, match=message):
        Mesh.from_mlir(text)


@pytest.mark.parametrize(
    ("clauses", "axes", "options"),
    [
        ("[[]]", [], {}),
        ("[[1, 0]]", [("y", "x")], {}),
        ("[[], [1]] halo_sizes = [1, 2]", [None, "y"], {"halo": [0, (1, 2)]}),
        (
            "[[1], [], [0]] sharded_dims_offsets = [0, 1, 1, 7, 0, 4, 5]",
            ["y", None, "x"],
            {"cuts": {0: [0, 1, 1, 7], 2: [0, 4, 5]}},
        ),
        (
            "[[0]] partial = max[1] halo_sizes = [0, 1]",
            ["x"],
            {"partial": "y", "reduction": "max", "halo": [(0, 1)]},
        ),
    ],
)
def test_both_spellings(clauses, axes, options):
    sharding = Sharding(WIDE, *axes, **{"cuts": "trailing", **options})
    old = f"mesh.sharding @mesh split_axes = {clauses} : !mesh.sharding"
    new = f"shard.sharding @grid split_axes = {clauses} : !shard.sharding"
    usual = old if sharding.partial else new
    assert Sharding.from_mlir(old, WIDE) == Sharding.from_mlir(usual, WIDE) == sharding
    assert sharding.to_mlir((7, 8, 5)) == usual
    assert sharding.to_mlir((7, 8, 5), spelling="mesh") == old


@pytest.mark.parametrize(
    "text",
    [
        "#mesh.shard<@m, [[], [1]]>",
        "<@m, [[], [1], []], partial = sum[]>",
        "%1 = mesh.shard %0 to <@m, [[], [1]]> annotate_for_users : tensor<2x?xf32>",
        "tensor<4x8xf32, #mesh.shard<@m, [[], [1]]>>",
        f"\ufeff\t%s_0\u00a0= {OP}[[ ],\r\n[1]] /* none */ halo_sizes=[0,0] // {OP}[[0]]",
        f'{OP}[[], [1]] {{a = {{b = "}}"}}}} : !shard.sharding loc(callsite("f(":1:2 at #loc))',
        f"shard.grid @g(shape = 2x3) {OP}[[], [1]]",
        f"""module {{
          shard.grid @other(shape = ?)
          shard.grid @g(shape = 2x3)
          func.func @f(%arg0: tensor<4x6xf32>) {{
            %s = {OP}[[], [1]] : !shard.sharding
            %0 = shard.shard %arg0 to %s : tensor<4x6xf32>
            return
          }}
        }}""",
    ],
)
def test_pasted_text(text):
    assert Sharding.from_mlir(text, WIDE) == Sharding(WIDE, None, "y", cuts="trailing")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"\n{OP}[[2]]", "line 2, column 34: there is no grid axis 2"),
        (f"{OP}[]", "split_axes is empty"),
        (f"{OP}[[0]", "expected ',' or ']', but the text ends"),
        (f"{OP}[[0], [0]]", "axis 0 is used twice"),
        (f"{OLD_OP}[[0]] partial = sum[0]", "axis 0 is used twice"),
        (f"{OP}[[0]] partial = sum[1]", "no partial clause"),
        (f"{OLD_OP}[[0]] partial = generic[1]", "generic reduction"),
        (f"{OLD_OP}[[0]] partial = mean[1]", "expected a reduction"),
        (f"{OP}[[0]] halo_sizes = [%a, 1]", "%value"),
        (f"{OP}[[0]] sharded_dims_offsets = [0, ?, 4]", "dynamic"),
        (f"{OP}[[], [0]] halo_sizes = [0, 0, 1, 1]", "needs 2 entries, but has 4"),
        (f"{OP}[[0]] halo_sizes = [1, 1] halo_sizes = [1, 1]", "given twice"),
        (f"{OP}[[0]]\nhalo_size = [1, 1]", "found 'halo_size'"),
        (f"{OP}[[0]] : !shard.sharding\nhalo_sizes = [1, 1]", "end of the statement"),
        (f"{OP}[[0, 1]] sharded_dims_offsets = [0, 1, 2, 3, 4, 5]", "needs 7 entries"),
        (f"{OP}[[0]] sharded_dims_offsets = [1, 2, 3]", "column 38.* start at 0"),
        (f"{OP}[[0]] sharded_dims_offsets = [0, 3, 2]", "never decrease"),
        (f"{OP}[[0]] halo_sizes = [1, 1] sharded_dims_offsets = [0, 1, 2]", "exclude"),
        (f"{OP}[[0]] : !shard.sharding\n{OP}[[1]]", "2 shardings"),
        (f"shard.grid @g(shape = 3x2)\n{OP}[[0]]", r"has shape \(3, 2\)"),
        (f"shard.grid @h(shape = 2x3)\n{OP}[[0]]", "but not @g"),
        ('%0 = "shard.sharding"() <{grid = @g}> : () -> !shard.sharding', "generic form"),
        ('#sdy.sharding<@m, [{"x"}, {}]>', "Shardy"),
        ("{replicated}", "from_hlo"),
        pytest.param(OP + "[" * 9999, "expected a grid axis", id="deep"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ms.ShardingError, match=message):
        Sharding.from_mlir(text, WIDE)


def test_to_mlir_judges_by_the_blocks():
    plain = "shard.sharding @grid split_axes = [[1]] : !shard.sharding"
    assert Sharding(WIDE, "y", None, cuts=[0, 2, 4, 6], halo=[0]).to_mlir((6, 2)) == plain
    assert Sharding(WIDE, "y").to_mlir(6) == plain
    assert "sharded_dims_offsets = [0, 3, 5, 7]" in Sharding(WIDE, "y").to_mlir(7)


@pytest.mark.parametrize(
    ("sharding", "options", "message"),
    [
        (Sharding(WIDE, "x", halo=1), {}, "dimension 1, which is not split"),
        (Sharding(WIDE, "x", halo=[1]), {}, "both a halo and offsets"),
        (Sharding(WIDE, partial="x"), {"spelling": "shard"}, "cannot say partial"),
        (Sharding(WIDE), {"spelling": "sdy"}, "unknown spelling"),
        (Sharding(WIDE, "x"), {"mesh": Mesh(6, "x")}, "by the axes of a grid"),
        (Sharding.from_hlo("{maximal device=1}", WIDE), {}, "rank 1 alone"),
        (Sharding(Mesh(2, "x", ranks=[1, 0]), "x"), {}, "order of ranks 1, 0"),
    ],
)
def test_what_the_text_cannot_say(sharding, options, message):
    with pytest.raises(ms.ShardingError, match=message):
        sharding.to_mlir((7, 7), **options)


def test_to_mlir_on_another_grid():
    assert "[[0, 1]]" in Sharding(Mesh(6, "x"), "x").to_mlir(6, mesh=WIDE)


def test_round_trips_keep_every_block():
    rng = np.random.default_rng(0)
    for _ in range(400):
        mesh, shape = draw.mesh(rng, draw.pick(rng, [1, 4, 6, 12]), Mesh), draw.shape(rng)
        sharding = draw.sharding(rng, mesh, shape)
        if rng.random() < 0.3:
            halo = [rng.integers(3, size=2) if axes else 0 for axes in sharding.axes]
            sharding = sharding._replace(halo=halo, cuts="trailing")
        if rng.random() < 0.3:
            spare = set(mesh.names).difference(*sharding.axes)
            sharding = sharding._replace(partial=spare, reduction=draw.pick(rng, ["sum", "min"]))
        text = sharding.to_mlir(shape, spelling=draw.pick(rng, [None, "mesh"]), mesh=mesh)
        assert Sharding.from_mlir(text, mesh)._layout(shape) == sharding._layout(shape)
