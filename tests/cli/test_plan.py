import json
import shlex
import sys

import pytest
from click.testing import CliRunner
from support import jobs

import mpishard as ms
from mpishard.cli import arguments, main
from mpishard.planner.cost import Network

MESH = ms.Mesh((2, 4), ("x", "y"))
SOURCE, TARGET = ms.Sharding(MESH, "x", "y"), ms.Sharding(MESH, None, ("x", "y"))
USUAL = "--mesh x=2,y=4 --shape 4096,4096 --from x,y --to=-,x+y "
PLAIN = {"COLUMNS": "80", "FORCE_COLOR": None, "NO_COLOR": None, "TTY_COMPATIBLE": None}


def run(flags, **environment):
    """A flag that is given twice takes its last value."""
    return CliRunner(env=PLAIN | environment).invoke(
        main, ["plan", *shlex.split(flags)], catch_exceptions=False
    )


def printed(flags, **environment):
    result = run(flags, **environment)
    assert result.exit_code == 0, result.output
    return result.output


def test_the_manual_shows_what_is_printed():
    page = (jobs.ROOT / "docs" / "looking.md").read_text()
    command, shown = page.split("$ mpishard plan ")[1].split("```")[0].split("\n", 1)
    assert printed(command) == shown


def test_no_mpi_is_loaded():
    code = (
        "import sys; from mpishard.cli import main; assert 'numpy' not in sys.modules;"
        f"main({['plan', *USUAL.split()]}, standalone_mode=False); assert 'mpi4py' not in sys.modules"
    )
    assert "float64[4096,4096]" in jobs.output(jobs.run(sys.executable, "-c", code))


@pytest.mark.parametrize(
    "flags",
    [
        "--to -,x+y",
        "--to '(-, x+y)' --from '(x, y)'",
        "--to 'None, x + y' --from ' x , y '",
        "--to \"None, ('x', 'y')\"",
        "--to \"(None, ('x', 'y'))\"",
        "--to ,x+y",
        "--shape 4096x4096 --mesh 2x4",
        "--shape '(4096, 4096)' --mesh 'x = 2, y = 4'",
        "--shape '[4096 4096]' --mesh '(2, 4)'",
        "--shape '4_096 X 4096' --mesh 'x=2 y=4' --dtype double",
    ],
)
def test_spellings(flags):
    assert printed(USUAL + flags) == printed(USUAL)


@pytest.mark.parametrize(
    "flags",
    [
        "--from '{devices=[2,4]<=[8]}' --to '{devices=[2,1,4]<=[8] last_tile_dim_replicate}'",
        "--mesh 'shard.grid @g(shape = 2x4)' --to '#mesh.shard<@g, [[0]]>' "
        "--from 'shard.sharding @g split_axes = [[0], [1]] : !shard.sharding'",
    ],
)
def test_upstream_text(flags):
    assert "all_gather" in printed(USUAL + flags)
    assert "moves 384 MiB in all" in printed(USUAL + flags)


def test_json_alone():
    wanted = ms.plan((4096, 4096), float, SOURCE, TARGET).to_json()
    assert json.loads(printed(USUAL + "--json")) == json.loads(wanted)


def test_the_network_and_scratch():
    schedule = ms.plan((4096, 4096), float, SOURCE, TARGET, max_scratch=1 << 20)
    wanted = schedule.describe(Network(latency=50e-6, bandwidth=2.5e9, ranks_per_node=4))
    flags = "--latency 50 --bandwidth 2.5 --ranks-per-node 4 --max-scratch 1MiB"
    assert printed(USUAL + flags).startswith(wanted + "\n")


@pytest.mark.parametrize(
    ("text", "count"),
    [("512", 512), ("4e6", 4_000_000), ("1.5 KiB", 1536), ("2MB", 2_000_000), ("4M", 4 << 20)],
)
def test_sizes(text, count):
    assert arguments.read_bytes(text) == count


def test_a_halo():
    text = printed(USUAL + "--to x,y --halo '1,(0,2)' --boundary wrap,-")
    assert "halo [1, (0, 2)]" in text
    assert "update_halo  boundary wrap,-" in text


def test_a_partial_source():
    text = printed(USUAL + "--from x --to x --partial y --reduction max")
    assert "all_reduce" in text
    assert "0 max 1 max 2 max 3" in text


def test_few_and_many_dimensions():
    assert "0-7" in printed("--mesh 2x4 --shape '()' --from '' --to '()'")
    assert "the array has no elements" in printed("--mesh 4 --shape 0 --from x --to -")
    assert "[:, :, 2:3]" in printed("--mesh 2x2x2 --shape 5,4,3 --from x,y,z --to z")


@pytest.mark.parametrize("columns", [40, 80])
def test_thousands_of_ranks_fit_the_terminal(columns):
    text = printed("--mesh 64x64 --shape 65536,65536 --from x,y --to y,x", COLUMNS=str(columns))
    picture = text[text.index("before") :].splitlines()
    assert len(picture) < 45
    assert max(map(len, picture)) <= columns
    assert "4095" in picture[-2]


def test_colour_only_on_a_terminal():
    assert "\x1b" not in printed(USUAL)
    assert "48;2;" in printed(USUAL, FORCE_COLOR="1", COLORTERM="truecolor", TERM="xterm")


def test_axis_names_stay_text():
    text = printed("--mesh '[/b]=2,:smile:=2' --shape 4 --from '[/b],' --to :smile:")
    assert "before: ([/b])" in text
    assert "replicated over :smile:" in text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--mesh x=2,y", "--mesh: cannot read 'x=2,y' as a mesh"),
        ("--mesh x=2,x=4", "named more than once"),
        ("--mesh 0x4", "at least 1, not 0"),
        ("--mesh 99999x99999", "Give at most 1048576"),
        ("--shape 4096,-1", "--shape: cannot read '4096,-1'"),
        ("--shape 1,000", "--shape: cannot read '1,000'"),
        ("--shape 9999999999,9999999999", "too large"),
        ("--shape 4096", "describes 2 dimensions"),
        ("--dtype f32", "--dtype: cannot read 'f32'"),
        ("--dtype object", "cannot be sharded"),
        ("--from x,z", "--from: 'z' is not an axis of the mesh x=2,y=4"),
        ("--to x,x", "splits both dimension 0 and dimension 1"),
        ("--partial x", "splits a dimension"),
        ("--reduction max", "Name them with --partial"),
        ("--from x --partial y --reduction mean", "unknown reduction 'mean'"),
        ("--halo wide", "--halo: cannot read 'wide'"),
        ("--halo -1", "at least 0, not -1"),
        ("--boundary wrap", "Add some with --halo"),
        ("--halo 1 --boundary periodic", "Give one of 'wrap'"),
        ("--max-scratch lots", "such as 4MiB"),
        ("--max-scratch 1", "max_scratch"),
        ("--latency nan", "--latency: cannot read 'nan'"),
        ("--bandwidth 0", "Give more than 0"),
    ],
)
def test_bad_input(flags, message):
    result = run(USUAL + flags)
    assert result.exit_code != 0
    assert message in result.output
