"""The public names, which `import mpishard` offers."""

import mpishard.fft as fft
import mpishard.lax as lax
import mpishard.linalg as linalg
import mpishard.random as random
import mpishard.sparse as sparse
from mpishard import collectives
from mpishard.arrays import numpy  # noqa: F401  # Registers NumPy's functions.
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.assembly import from_local
from mpishard.arrays.core.creation import empty, full, ones, shard, zeros
from mpishard.arrays.creation.alike import empty_like, full_like, ones_like, zeros_like
from mpishard.arrays.creation.converting import (
    array,
    asanyarray,
    asarray,
    ascontiguousarray,
    asfortranarray,
    ndarray,
)
from mpishard.arrays.creation.grids import fromfunction, indices, meshgrid, mgrid, ogrid
from mpishard.arrays.creation.matrices import eye, identity, tri, vander
from mpishard.arrays.creation.ranges import arange, geomspace, linspace, logspace
from mpishard.arrays.creation.shorthands import c_, r_, vectorize
from mpishard.arrays.shard_map.wrapper import shard_map
from mpishard.arrays.xarray.activation import activate
from mpishard.errors import LaunchError, MismatchError, ShardingError
from mpishard.executor.diagnostics.profiling import profile
from mpishard.executor.ranks import barrier, bcast, make_mesh, rank, rank_count, set_default_mesh
from mpishard.executor.simulation import simulate
from mpishard.graph.control.flow import cond, fori_loop, while_loop
from mpishard.graph.jit.decorator import jit
from mpishard.graph.jit.lowering import ArraySpec
from mpishard.graph.jit.program import Program
from mpishard.graph.trace.callbacks import callback, print
from mpishard.layout.mesh import Mesh
from mpishard.layout.sharding import Sharding
from mpishard.ops.random import streams  # noqa: F401  # Registers what only a client calls.
from mpishard.planner.cost import Network
from mpishard.planner.planning import plan
from mpishard.planner.schedule import Schedule
from mpishard.service.connecting import connect
from mpishard.storage.checkpoints.checkpoints import Checkpoints
from mpishard.storage.files import file_info, load, load_dataset, save

activate()

__all__ = [
    "ArraySpec",
    "Checkpoints",
    "LaunchError",
    "Mesh",
    "MismatchError",
    "Network",
    "Program",
    "Schedule",
    "ShardedArray",
    "Sharding",
    "ShardingError",
    "arange",
    "array",
    "asanyarray",
    "asarray",
    "ascontiguousarray",
    "asfortranarray",
    "barrier",
    "bcast",
    "c_",
    "callback",
    "collectives",
    "cond",
    "connect",
    "empty",
    "empty_like",
    "eye",
    "fft",
    "file_info",
    "fori_loop",
    "from_local",
    "fromfunction",
    "full",
    "full_like",
    "geomspace",
    "identity",
    "indices",
    "jit",
    "lax",
    "linalg",
    "linspace",
    "load",
    "load_dataset",
    "logspace",
    "make_mesh",
    "meshgrid",
    "mgrid",
    "ndarray",
    "ogrid",
    "ones",
    "ones_like",
    "plan",
    "print",
    "profile",
    "r_",
    "random",
    "rank",
    "rank_count",
    "save",
    "set_default_mesh",
    "shard",
    "shard_map",
    "simulate",
    "sparse",
    "tri",
    "vander",
    "vectorize",
    "while_loop",
    "zeros",
    "zeros_like",
]
