"""Blocks in GPU memory. Messages are staged through pinned host memory."""

from typing import Any

import numpy as np

from mpishard.errors import LaunchError
from mpishard.executor.buffers import Array, Buffers
from mpishard.executor.transport import Bytes


class CudaBuffers(Buffers):
    """Blocks on CuPy's current GPU. All copies run on the current stream."""

    device = "cuda"

    def __init__(self) -> None:
        super().__init__()
        try:
            import cupy
            import cupyx
        except ImportError as error:
            raise LaunchError(
                f"device='cuda' needs CuPy, which cannot be imported ({error}).\n"
                "Install the one for your CUDA: pip install cupy-cuda12x, or cupy-cuda13x."
            ) from None
        if not cupy.cuda.is_available():
            raise LaunchError(
                "device='cuda' needs a GPU, but CuPy finds none.\n"
                "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use device='cpu'."
            )
        self.xp, self._empty_pinned = cupy, cupyx.empty_pinned

    def adopt(self, array: Any) -> Array:
        adopted: Array = self.xp.asarray(array, blocking=True)  # The host memory may be reused.
        return adopted

    def overlap(self, a: Array, b: Array) -> bool:
        return bool(self.xp.may_share_memory(a, b))

    def expose(self, view: Array) -> None:
        return None

    def pack(self, view: Array, wire: Array) -> None:
        # get() waits for the stream, so the transport never sees unfinished data.
        self.xp.ascontiguousarray(view).reshape(wire.shape).get(out=wire)

    def unpack(self, wire: Array, view: Array) -> None:
        staged = self.xp.empty(wire.shape, wire.dtype)
        staged.set(wire)
        view[...] = staged
        self.xp.cuda.get_current_stream().synchronize()  # The next round overwrites the wire.

    def allocate(self, size: int) -> Bytes:
        pinned: Bytes = self._empty_pinned(size, np.uint8)
        return pinned
