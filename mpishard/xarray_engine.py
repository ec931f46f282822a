"""`xr.open_dataset(path, engine="mpishard")`. xarray imports this to open any file, so it is light."""

from __future__ import annotations

import os
from typing import Any

import xarray as xr
from xarray.backends import BackendEntrypoint


class Engine(BackendEntrypoint):
    description = "Open netCDF, zarr and HDF5 files as arrays that are split over MPI ranks"

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: Any = None,
        mask_and_scale: bool = True,
        decode_times: Any = True,
        concat_characters: bool = True,
        decode_coords: Any = True,
        use_cftime: Any = None,
        decode_timedelta: Any = None,
        group: str | None = None,
        split: Any = None,
        mesh: Any = None,
    ) -> xr.Dataset:
        import mpishard.api  # noqa: F401  # Registers NumPy's functions.
        from mpishard.storage.datasets.opening import open_dataset

        return open_dataset(
            (os.fsdecode(filename_or_obj),),
            split,
            mesh,
            (group or "").strip("/"),
            drop_variables=drop_variables,
            mask_and_scale=mask_and_scale,
            decode_times=decode_times,
            concat_characters=concat_characters,
            decode_coords=decode_coords,
            use_cftime=use_cftime,
            decode_timedelta=decode_timedelta,
        )
