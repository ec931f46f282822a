"""Monthly anomalies of a temperature field, their global mean, and its leading patterns (EOFs).

    mpishard run -n 4 examples/anomalies.py "tas_*.nc" anomalies.nc

The files hold a variable `tas` with the dimensions time, lat and lon, such as one year each.
"""

import sys

import numpy as np
import xarray as xr

import mpishard as ms

MODES = 3


def analyse(tas):
    """Plain xarray and NumPy, so it takes sharded arrays and NumPy's own alike."""
    months = tas.groupby("time.month")
    anomaly = (months - months.mean("time")).drop_vars("month")
    area = np.cos(np.deg2rad(tas["lat"]))
    global_mean = anomaly.weighted(area).mean(("lat", "lon"))

    # The covariance between times is small, so the ranks never exchange the field itself.
    weighted = (anomaly * np.sqrt(area)).fillna(0)
    covariance = xr.dot(weighted, weighted.rename(time="other"), dim=("lat", "lon"))
    variances, series = np.linalg.eigh(np.asarray(covariance.data))
    variances, series = variances[::-1], series[:, ::-1][:, :MODES]
    series = series * np.sign(series[abs(series).argmax(axis=0), range(MODES)])
    pcs = xr.DataArray(series, {"time": tas["time"], "mode": np.arange(1, MODES + 1)})

    return xr.Dataset(
        {
            "anomaly": anomaly.assign_attrs(tas.attrs),
            "global_mean": global_mean.assign_attrs(tas.attrs),
            "eof": xr.dot(pcs, anomaly, dim="time"),
            "pc": pcs,
            "explained": ("mode", variances[:MODES] / variances.sum()),
        },
        attrs={"title": "Monthly anomalies and their leading EOFs"},
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    result = analyse(ms.load_dataset(sys.argv[1], split="lat")["tas"])
    ms.save(sys.argv[2], result)
    ms.print("share of the variance in each mode:", result["explained"].values.round(3))
