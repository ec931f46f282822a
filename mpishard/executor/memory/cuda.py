"""Blocks in GPU memory. All work is queued on CuPy's current stream."""

from math import prod
from types import ModuleType
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array, Buffers, Pairs
from mpishard.executor.memory.gpus import load_cupy
from mpishard.executor.memory.uploads import Uploads
from mpishard.executor.transport.interface import Bytes
from mpishard.layout.box import Shape


class CudaBuffers(Buffers):
    """For a CUDA-aware MPI: the scratch is on the GPU too, and no data visits the host."""

    device = "cuda"

    def __init__(self) -> None:
        super().__init__()
        self.xp: ModuleType = load_cupy()
        self._staged: Buffers | None = None
        self._uploads = Uploads(self.xp)

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        block: Array = self.xp.empty(shape, dtype)  # CuPy has a pool of its own.
        return block

    def address(self, array: Array) -> int:
        return int(array.data.ptr)  # type: ignore[attr-defined]

    def adopt(self, array: Any) -> Array:
        self.check(array.dtype)
        on_host = isinstance(array, np.ndarray | np.generic)
        adopted: Array = self._uploads.copy_of(array) if on_host else self.xp.asarray(array)
        return adopted

    def overlap(self, a: Array, b: Array) -> bool:
        return bool(self.xp.may_share_memory(a, b))

    def fft(self, kind: str, x: Array, n: int, axis: int, norm: str, overwrite: bool) -> Array:
        from cupyx.scipy import fft

        if kind == "irfft" and x.dtype.kind == "c":
            # NumPy ignores the imaginary parts of the first and the Nyquist term; cuFFT may not.
            x, overwrite = x if overwrite else x.copy(), True
            x.imag[(*[slice(None)] * axis, slice(0, n // 2 + 1, n if n % 2 else n // 2))] = 0
        found: Array = getattr(fft, kind)(x, n, axis, norm, overwrite_x=overwrite)
        return found

    def csr(self, arrays: tuple[Array, Array, Array], shape: Shape) -> Any:
        from cupyx.scipy.sparse import csr_matrix

        # Given the arrays, the constructor would wait for the device, to check them.
        matrix = csr_matrix(shape, dtype=arrays[0].dtype)
        matrix.data, matrix.indices, matrix.indptr = arrays
        matrix.has_canonical_format = True  # Or each product would check that anew.
        return matrix

    def synchronize(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    def through_host(self) -> Buffers:
        if self._staged is None:
            self._staged = StagedCudaBuffers()
            self._staged.scratch_users = self.scratch_users
        return self._staged

    def allocate(self, size: int) -> Bytes:
        scratch: Bytes = self.xp.empty(size, np.uint8)
        return scratch

    def wire(self, shape: Shape, dtype: np.dtype[Any], scratch: Bytes, offset: int) -> Array:
        return scratch[offset : offset + prod(shape) * dtype.itemsize].view(dtype).reshape(shape)


class StagedCudaBuffers(CudaBuffers):
    """For any other MPI: chunks are packed on the GPU, and pass through pinned host memory."""

    def expose(self, view: Array) -> None:
        return None

    def pack(self, pairs: Pairs) -> None:
        for view, wire in pairs:
            view.get(out=wire, blocking=False)  # type: ignore[attr-defined]

    def unpack(self, pairs: Pairs) -> None:
        for wire, view in pairs:
            if view.flags.c_contiguous:
                view.set(wire)  # type: ignore[attr-defined]
            else:
                view[...] = self.fetch(wire)

    def fetch(self, wire: Array) -> Array:
        fetched = self.xp.empty(wire.shape, wire.dtype)
        fetched.set(wire)
        return fetched  # type: ignore[no-any-return]

    def through_host(self) -> Buffers:
        return self

    def allocate(self, size: int) -> Bytes:
        import cupyx

        pinned: Bytes = cupyx.empty_pinned(size, np.uint8)  # From CuPy's pool of pinned memory.
        return pinned
