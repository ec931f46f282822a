"""XLA's operations on plain arrays, one element at a time."""

import math

import numpy as np


def windows(shape, sizes, strides, padding, spacings=None, dilations=None):
    """The shape of the result, and for each window the (tap, element) pairs that are no padding."""
    ones = [1] * len(shape)
    spacings, dilations = spacings or ones, dilations or ones
    per_dim = []
    for dim, (n, size, stride) in enumerate(zip(shape, sizes, strides)):
        extent = (size - 1) * dilations[dim] + 1
        if isinstance(padding, str):
            total = max((math.ceil(n / stride) - 1) * stride + extent - n, 0) * (padding != "VALID")
            low = (total + (padding == "SAME_LOWER")) // 2
            high = total - low
        else:
            low, high = padding[dim]
        elements = {low + element * spacings[dim]: element for element in range(n)}
        length = low + high + max((n - 1) * spacings[dim] + 1, 0)
        per_dim.append(
            [
                [
                    (t, elements[p])
                    for t in range(size)
                    if (p := at + t * dilations[dim]) in elements
                ]
                for at in range(0, length - extent + 1, stride)
            ]
        )
    counts = tuple(map(len, per_dim))

    def pairs(window):
        lists = [each[i] for each, i in zip(per_dim, window)]
        for choice in np.ndindex(*map(len, lists)):
            picked = [each[i] for each, i in zip(lists, choice)]
            yield tuple(tap for tap, _ in picked), tuple(element for _, element in picked)

    return counts, {window: list(pairs(window)) for window in np.ndindex(counts)}


def reduce_window(x, initial, function, *geometry):
    counts, found = windows(x.shape, *geometry)
    out = np.full(counts, initial, x.dtype)
    for window, pairs in found.items():
        for _, element in pairs:
            out[window] = function(out[window], x[element])
    return out


def select_and_scatter(x, select, sizes, strides, padding, source, initial, scatter):
    out = np.full(x.shape, initial, source.dtype)
    for window, pairs in windows(x.shape, sizes, strides, padding)[1].items():
        chosen = None
        for _, element in pairs:
            if chosen is None or not select(x[chosen], x[element]):
                chosen = element
        if chosen is not None:
            out[chosen] = scatter(out[chosen], source[window])
    return out


def conv_general_dilated(x, w, strides, padding, spacings, dilations, names, by_feature, by_batch):
    space = [letter for letter in names[1] if letter not in "OI"]
    x, w = (
        a.transpose([text.index(letter) for letter in (*first, *space)])
        for a, text, first in zip((x, w), names, ("NC", "OI"))
    )
    counts, found = windows(x.shape[2:], w.shape[2:], strides, padding, spacings, dilations)
    groups = by_feature * by_batch
    images = np.split(x, groups, axis=0 if by_batch > 1 else 1)
    outs = [np.zeros((len(images[0]), len(w) // groups, *counts), x.dtype) for _ in images]
    for out, image, filters in zip(outs, images, np.split(w, groups)):
        for window, pairs in found.items():
            for tap, element in pairs:
                out[(..., *window)] += image[(..., *element)] @ filters[(..., *tap)].T
    return np.concatenate(outs, 1).transpose([["N", "C", *space].index(c) for c in names[2]])


def pad(x, value, config):
    shape = [lo + hi + max((n - 1) * (gap + 1) + 1, 0) for n, (lo, hi, gap) in zip(x.shape, config)]
    out = np.full(shape, value, x.dtype)
    for element in np.ndindex(x.shape):
        at = tuple(low + i * (gap + 1) for i, (low, _, gap) in zip(element, config))
        if all(0 <= i < n for i, n in zip(at, shape)):
            out[at] = x[element]
    return out


def _clamped(shape, starts, sizes):
    firsts = [np.clip(s + n * (s < 0), 0, n - size) for s, n, size in zip(starts, shape, sizes)]
    return (*(slice(first, first + size) for first, size in zip(firsts, sizes)), ...)


def dynamic_slice(x, starts, sizes):
    return x[_clamped(x.shape, starts, sizes)].copy()


def dynamic_update_slice(x, update, starts):
    out = x.copy()
    out[_clamped(x.shape, starts, update.shape)] = update
    return out


def bitcast_convert_type(x, dtype):
    parts = x.itemsize // np.dtype(dtype).itemsize
    shape = x.shape if parts == 1 else (*x.shape, parts) if parts else x.shape[:-1]
    return np.frombuffer(x.tobytes(), dtype).reshape(shape)
