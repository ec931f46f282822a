"""`mpishard plan`"""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from mpishard.errors import ShardingError


@click.command()
@click.option("--mesh", required=True, help="x=2,y=4; or 2x4, for x, y, z, w; or an MLIR grid.")
@click.option("--shape", required=True, help="The array's shape: 4096,4096 or 4096x4096.")
@click.option("--dtype", default="float64", show_default=True, help="A NumPy dtype.")
@click.option("--from", "source", required=True, help="The sharding before.")
@click.option("--to", "target", required=True, help="The sharding after.")
@click.option("--partial", help="Mesh axes over which the source is still to be reduced.")
@click.option("--reduction", help="How the source's terms combine.  [default: sum]")
@click.option("--halo", help="The target's ghost cells: 1, or by dimension 1,0 or '1,(0,2)'.")
@click.option("--boundary", help="Fill them: wrap, edge, reflect, symmetric or constant.")
@click.option("--max-scratch", help="The most scratch memory on a rank: bytes, or as in 4MiB.")
@click.option("--latency", help="Microseconds a message between nodes.  [default: 2]")
@click.option("--bandwidth", help="GB/s between nodes.  [default: 10]")
@click.option(
    "--ranks-per-node",
    type=click.IntRange(min=1),
    default=1,
    show_default=True,
    help="How many consecutive ranks share a node.",
)
@click.option("--json", "as_json", is_flag=True, help="Print only the schedule's JSON.")
def plan(
    mesh: str,
    shape: str,
    dtype: str,
    source: str,
    target: str,
    partial: str | None,
    reduction: str | None,
    halo: str | None,
    boundary: str | None,
    max_scratch: str | None,
    latency: str | None,
    bandwidth: str | None,
    ranks_per_node: int,
    as_json: bool,
) -> None:
    """Show what a change of sharding does and costs. Needs no MPI.

    A sharding has an entry for each dimension: a mesh axis, several joined by +, or - for none.
    XLA's and MLIR's text work too, in quotes.

    \b
    mpishard plan --mesh x=2,y=4 --shape 4096,4096 --from x,y --to -,x+y
    """
    # Imported here, so that the other verbs start without NumPy and rich.
    from mpishard.cli import arguments
    from mpishard.cli.drawing import draw
    from mpishard.planner import planning
    from mpishard.planner.cost import Network
    from mpishard.planner.printing import sharding_text

    with _reading("--mesh"):
        grid = arguments.read_mesh(mesh)
    with _reading("--shape"):
        lengths = arguments.read_shape(shape)
    with _reading("--dtype"):
        element = arguments.read_dtype(dtype)
    with _reading("--from"):
        before = arguments.read_sharding(source, grid)
        before._layout(lengths)
    with _reading("--to"):
        after = arguments.read_sharding(target, grid)
        after._layout(lengths)
    if partial is not None:
        with _reading("--partial"):
            before = before._replace(partial=arguments.read_axes(partial, before.mesh))
    if reduction is not None:
        with _reading("--reduction"):
            if not before.partial:
                raise ShardingError("the source has no partial axes.\nName them with --partial.")
            before = before._replace(reduction=reduction.strip())
    if halo is not None:
        with _reading("--halo"):
            after = after._replace(halo=arguments.read_halo(halo))
            after._layout(lengths)
    with _reading("--boundary"):
        modes = None if boundary is None else arguments.read_boundary(boundary)
        if modes and halo is None and not after.halo:
            raise ShardingError("the target has no ghost cells to fill.\nAdd some with --halo.")
    with _reading("--max-scratch"):
        scratch = None if max_scratch is None else arguments.read_bytes(max_scratch)
    usual = Network()
    with _reading("--latency"):
        seconds = usual.latency if latency is None else arguments.read_number(latency) / 1e6
    with _reading("--bandwidth"):
        rate = usual.bandwidth if bandwidth is None else arguments.read_number(bandwidth) * 1e9
        if not rate:
            raise ShardingError("nothing would arrive at 0 GB/s.\nGive more than 0.")
    network = Network(latency=seconds, bandwidth=rate, ranks_per_node=ranks_per_node)

    schedule = planning.plan(lengths, element, before, after, max_scratch=scratch, boundary=modes)
    if as_json:
        click.echo(schedule.to_json())
        return
    click.echo(schedule.describe(network))
    draw(
        {
            f"{when}: {sharding_text(sharding, len(lengths))}": sharding._layout(lengths)
            for when, sharding in (("before", before), ("after", after))
        }
    )


@contextmanager
def _reading(flag: str) -> Iterator[None]:
    """Names the flag in an error about its value."""
    try:
        yield
    except ShardingError as error:
        raise click.BadParameter(str(error), param_hint=flag) from None
