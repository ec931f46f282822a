"""Whatever is done to valid text, it is read or refused with a position."""

import random
import re

import pytest

import mpishard as ms

MESH = ms.Mesh((2, 2), ("x", "y"))
HLO = [
    "{maximal device=3 shard_like 1}",
    "{devices=[2,1,2]3,0,1,2 last_tile_dims={replicated}}",
    '%a = f32[4]{0} copy(%b), sharding={devices=[4]<=[2,2]T(1,0) metadata={op_name="}"}}, x=1',
    r'{mhlo.sharding = "{devices=[2,2]<=[4] last_tile_dim_replicate metadata={a=\22b\22}}"}',
]
MLIR = [
    "shard.grid @g(shape = 2x2)\n%s = shard.sharding @g split_axes = [[], [1, 0]] "
    'sharded_dims_offsets = [0, 1, 1, 4, 9] {a = 1} : !shard.sharding loc("f":1:2)',
    "mesh.sharding @m split_axes = [[0]] partial = max[1] halo_sizes = [1, 2] : !mesh.sharding",
    "mesh.mesh @m(shape = 2x2) #mesh.shard<@m, [[1]], partial = sum[0]>",
]
ODD_PIECES = [
    "",
    "-1",
    "0",
    "7",
    "9" * 18,
    "9" * 30,
    "?",
    "/*",
    "//",
    "\0",
    "\r",
    "²",
    "٣",
    "\ud800",
]


def pieces(text):
    return re.findall(r"[\w.]+|.", text, re.DOTALL)


def mutant(rng, text, spare):
    parts = pieces(text)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(parts) + 1)
        new = rng.choice(
            [[], [rng.choice(spare)], [rng.choice(ODD_PIECES)], parts[at : at + 4] * 2]
        )
        parts[at : at + rng.choice([0, 1, 1, 1, 2, 99])] = new
    return "".join(parts)


@pytest.mark.parametrize(
    ("read", "texts"),
    [
        (lambda text: ms.Sharding.from_hlo(text, MESH), HLO),
        (lambda text: ms.Sharding.from_mlir(text, MESH), MLIR),
        (ms.Mesh.from_mlir, MLIR[::2]),
    ],
    ids=["hlo", "mlir", "grid"],
)
def test_mutated_text(read, texts):
    rng, spare, refusals = random.Random(0), pieces("".join(HLO + MLIR)), []
    for _ in range(3000):
        try:
            read(mutant(rng, rng.choice(texts), spare))
        except ms.ShardingError as error:
            refusals.append(str(error))
    assert 500 < len(refusals) < 2950
    assert all(re.match(r"\w+ text, line \d+, column \d+: ", message) for message in refusals)
