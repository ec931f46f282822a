"""Monthly temperatures with gaps: anomalies, trends, and empirical orthogonal functions."""

import numpy as np

import mpishard as ms
from mpishard import print

YEARS, NLAT, NLON = 4, 7, 9
rng = np.random.default_rng(0)
measured = 15 + rng.normal(size=(12 * YEARS, NLAT, NLON))
measured[rng.random(measured.shape) < 0.02] = -999
measured[:, 2:4, 3:5] = -999  # Land.
tiles = ms.Sharding(ms.make_mesh((-1, -1), ("y", "x")), None, "y", "x")
sst = ms.shard(measured, tiles)
time = ms.shard(np.datetime64("2001-01") + np.arange(12 * YEARS).astype("m8[M]"))

# Plain NumPy from here on.
lat = np.linspace(-60, 60, NLAT)
month = time.astype("datetime64[M]").astype(int) % 12 + 1
years = (time.astype("datetime64[D]") - time[0]) / np.timedelta64(1, "D") / 365.25
sst[sst == -999] = np.nan
sst += 3 * np.cos(2 * np.pi * month / 12)[:, None, None] + 0.2 * years[:, np.newaxis, np.newaxis]
ocean = ~np.all(np.isnan(sst), axis=0)

anomaly = np.full_like(sst, np.nan)
for m in np.unique(month):
    same = sst[month == m]
    anomaly[month == m] = same - np.nansum(same, axis=0) / np.isfinite(same).sum(axis=0).clip(1)
weights = np.cos(np.deg2rad(lat))[:, None] * ocean
index = np.nansum(anomaly * weights, axis=(1, 2)) / weights.sum()
smooth = np.convolve(index, np.ones(5) / 5, mode="same")
trend, offset = np.polyfit(years, index, 1)
winter = np.nanmean(anomaly[np.isin(month, [12, 1, 2])][:, ocean], axis=0)

X = (anomaly * np.sqrt(weights)).reshape(len(time), -1)[:, ocean.ravel()]
X = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
X -= np.outer(years - years.mean(), np.polyfit(years, X, 1)[0])
variances, axes = np.linalg.eigh(np.cov(X))
pcs = axes[:, ::-1][:, :3]
pcs = pcs * np.sign(pcs[0]) / pcs.std(axis=0)
eofs = np.full_like(sst[:3], np.nan)
eofs[:, ocean] = pcs.T @ X / len(time)
variances = variances[::-1][:3] / variances.sum()

print(f"trend {10 * trend:.3f} K per decade; warmest month {time[np.argmax(smooth)]}")
print("explained:", np.round(100 * variances, 1).tolist(), f"missing: {np.isnan(sst).mean():.1%}")
print(f"correlation with the index: {np.corrcoef(pcs[:, 0], index)[0, 1]:+.3f}")
