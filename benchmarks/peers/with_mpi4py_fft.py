"""mpi4py-fft on 2 ranks, with all plans and buffers made beforehand."""

from functools import partial

from mpi4py import MPI
from mpi4py_fft import PFFT, DistArray, newDistArray

COMM = MPI.COMM_WORLD


def block_of(result):
    return result.local_slice(), result


def columns(x):
    rows = DistArray(x.shape, subcomm=(0, 1), alignment=1)
    rows[...] = x[rows.local_slice()]
    out = rows.redistribute(0)
    yield "redistribute with out=", partial(rows.redistribute, out=out)

    _, transfer = rows.get_pencil_and_transfer(0)
    kept = rows.redistribute(0)
    kept[...] = 0

    def forward():
        transfer.forward(rows, kept)
        return kept

    yield "a kept Transfer", forward


def rfftn(x):
    for collapse in True, False:
        yield f"slabs, collapse={collapse}", _planned(x, collapse)


def _planned(x, collapse):
    """It works in the plan's own arrays, which saves two copies, and like NumPy does not scale."""
    fft = PFFT(
        COMM,
        x.shape,
        grid=(-1,),
        collapse=collapse,
        planner_effort="FFTW_MEASURE",
        overwrite_input="FFTW_PRESERVE_INPUT",
    )
    fft.forward.input_array[...] = x[fft.local_slice(False)]
    like = newDistArray(fft)
    spectrum = DistArray(
        like.global_shape,
        like.subcomm,
        dtype=like.dtype,
        buffer=fft.forward.output_array,
        alignment=0,
    )

    def forward():
        fft.forward(normalize=False)
        return spectrum

    return forward
