"""JAX under jit, in one process: on one device with both cores, and sharded over two CPU devices."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import work
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)

COMM = None
MESH = Mesh(jax.devices(), ("x",))
ONE, ROWS, COLUMNS = (
    jax.devices()[0],
    NamedSharding(MESH, P("x")),
    NamedSharding(MESH, P(None, "x")),
)
PLACES = {"1 device": ONE, "2 devices": ROWS}


def block_of(result):
    return ..., np.asarray(result)


def _compiled(function, place, *arrays, **options):
    """Each call is given the last result's buffer to write into, and so touches no new pages."""
    given = jax.device_put(arrays, place)
    run = jax.jit(lambda _, *given: function(*given), donate_argnums=0, keep_unused=True, **options)
    result = jnp.zeros_like(run(None, *given))

    def call():
        nonlocal result
        result = run(result, *given).block_until_ready()
        return result

    return call


def _in_each_place(function, *arrays):
    for form, place in PLACES.items():
        yield form, _compiled(function, place, *arrays)


def _on_blocks(function, out=ROWS):
    return jax.shard_map(function, mesh=MESH, in_specs=ROWS.spec, out_specs=out.spec)


def columns(x):
    yield "2 devices, out_shardings", _compiled(lambda x: x, ROWS, x, out_shardings=COLUMNS)
    exchange = _on_blocks(lambda block: lax.all_to_all(block, "x", 1, 0, tiled=True), COLUMNS)
    yield "2 devices, shard_map", _compiled(exchange, ROWS, x)
    blocks = [shard.data for shard in jax.device_put(x, ROWS).addressable_shards]

    def put():
        # An array keeps the gathered copy that device_put makes, so each call needs a new one.
        rows = jax.make_array_from_single_device_arrays(x.shape, ROWS, blocks)
        return jax.device_put(rows, COLUMNS).block_until_ready()

    yield "2 devices, device_put", put


def _mean_of_neighbours(u):
    return (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4


def _step_by_update(u):
    return u.at[1:-1, 1:-1].set(_mean_of_neighbours(u))


def _step_by_choice(u):
    """XLA makes one loop of this, with no temporary array."""
    inside = jnp.pad(jnp.ones((u.shape[0] - 2, u.shape[1] - 2), bool), 1)
    return jnp.where(inside, jnp.pad(_mean_of_neighbours(u), 1), u)


def _with_halo(advance, depth, block):
    """One exchange, as deep as the steps. Each device has one neighbour, and one edge of the grid."""
    first = lax.axis_index("x") == 0
    edge = jnp.where(first, block[-depth:], block[:depth])
    halo = lax.ppermute(edge, "x", [(0, 1), (1, 0)])
    wide = lax.cond(first, lambda: jnp.vstack([block, halo]), lambda: jnp.vstack([halo, block]))
    return lax.dynamic_slice_in_dim(advance(wide), jnp.where(first, 0, depth), len(block))


def _stepping(advance, place, u, calls=1):
    """Two buffers take turns."""
    run = jax.jit(lambda _, u: advance(u), donate_argnums=0, keep_unused=True)
    spare, u = jax.device_put((u.copy(), u.copy()), place)

    def call():
        nonlocal spare, u
        for _ in range(calls):
            spare, u = u, run(spare, u)
        return u.block_until_ready()

    return call


def jacobi(u, steps):
    def repeated(step):
        return step if steps == 1 else partial(lax.fori_loop, 0, steps, lambda _, u: step(u))

    yield "1 device, at[].set", _stepping(repeated(_step_by_update), ONE, u)
    yield "1 device, where", _stepping(repeated(_step_by_choice), ONE, u)
    if steps > 1:  # A fori_loop copies its state at each trip, which costs more than a call may.
        yield "1 device, where, a call for each step", _stepping(_step_by_choice, ONE, u, steps)
    yield "2 devices, where", _stepping(repeated(_step_by_choice), ROWS, u)
    if steps <= len(u) // 2:
        by_hand = _on_blocks(partial(_with_halo, repeated(_step_by_choice), steps))
        yield "2 devices, where, shard_map", _stepping(by_hand, ROWS, u)


def rfftn(x):
    yield "1 device", _compiled(jnp.fft.rfftn, ONE, x)

    def in_slabs(block):
        planes = jnp.fft.rfftn(block, axes=(1, 2))
        return jnp.fft.fft(lax.all_to_all(planes, "x", 1, 0, tiled=True), axis=0)

    yield "2 devices, shard_map", _compiled(_on_blocks(in_slabs, COLUMNS), ROWS, x)


def sort(x):
    yield "1 device", _compiled(partial(jnp.sort, stable=False), ONE, x)


chain = partial(_in_each_place, work.chain)
softmax = partial(_in_each_place, jax.nn.softmax)
standardise = partial(_in_each_place, work.standardise)
matmul = partial(_in_each_place, jnp.matmul)
lookup = partial(_in_each_place, work.lookup)
