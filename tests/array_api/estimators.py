"""Fits scikit-learn's estimators to a sharded table, and compares them with fits to a plain one.

It is a program for every rank, and for a controller. Its argument says how it is run.
"""

import pickle
import sys
import warnings
from importlib import import_module

import numpy as np
import sklearn
from scipy import special, stats
from sklearn import base, datasets, decomposition, linear_model, mixture, preprocessing

import mpishard as ms
import mpishard.array_api as xp

plain = import_module("numpy")  # In an unchanged script, `np` is mpishard's.

# Each pixel of a photograph is to be told from the colours above it and to its left.
PHOTOGRAPH = datasets.load_sample_image("china.jpg") / 255
TABLE = plain.dstack([PHOTOGRAPH[:-1:2, 1:], PHOTOGRAPH[1::2, :-1]]).reshape(-1, 6)[2:]
RED = PHOTOGRAPH[1::2, 1:, 0].ravel()[2:]
MIXING = {"n_components": 3, "random_state": 0, "max_iter": 2, "init_params": "random"}
CASES = [
    (decomposition.PCA(3, svd_solver="full"), None),
    (decomposition.PCA(3, svd_solver="covariance_eigh"), None),
    (linear_model.Ridge(solver="svd"), RED),
    (preprocessing.StandardScaler(), None),
    (preprocessing.MinMaxScaler(), None),
    (preprocessing.MaxAbsScaler(), None),
    (preprocessing.Normalizer(), None),
    (linear_model.LogisticRegression(max_iter=8), (RED > 0.5).astype(int)),
    (linear_model.LogisticRegression(max_iter=4), plain.digitize(RED, [0.3, 0.7])),
    (mixture.GaussianMixture(covariance_type="full", **MIXING), None),
    (mixture.GaussianMixture(covariance_type="diag", **MIXING), None),
]


def output(model, table):
    names = ("transform", "predict_proba", "predict")
    return next(getattr(model, name) for name in names if hasattr(model, name))(table)


def assert_close(found, wanted):
    assert type(found) is xp.Array
    plain.testing.assert_allclose(ms.asarray(found).gather(), wanted, rtol=1e-7, atol=1e-9)


def check(sharded, cases=CASES):
    sklearn.set_config(array_api_dispatch=True)
    table = xp.asarray(sharded(TABLE))
    for estimator, target in cases:
        given = None if target is None else xp.asarray(sharded(target))
        with ms.profile() as profile:
            model = base.clone(estimator).fit(table, given)
            found = output(model, table)
        assert profile.bytes_received < TABLE.nbytes / 100, (estimator, profile)
        assert any(ms.asarray(found).sharding.axes), estimator
        wanted = output(base.clone(estimator).fit(TABLE, target), TABLE)
        assert_close(found, wanted)
    assert_close(output(pickle.loads(pickle.dumps(model)), table), wanted)

    with ms.profile() as profile:
        correlation, errors = stats.pearsonr(table[:, 0], table[:, 4]), special.erf(table)
    assert profile.bytes_received < TABLE.nbytes / 100, profile
    for pair in zip(correlation, stats.pearsonr(TABLE[:, 0], TABLE[:, 4])):
        assert_close(*pair)
    assert_close(errors, special.erf(TABLE))
    ms.print("all agree")


warnings.simplefilter("ignore", sklearn.exceptions.ConvergenceWarning)
match sys.argv[1:]:
    case ["spmd"]:
        check(ms.shard)
    case ["simulate", ranks]:
        ms.simulate(lambda: check(ms.shard), ranks=int(ranks))
    case ["connect"]:  # The two controllers work alike, so they share the cases.
        with ms.connect(ranks=2):
            check(ms.shard, CASES[1::2])
    case ["script"]:
        check(np.array, CASES[::2])
