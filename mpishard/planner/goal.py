"""Boils a change of layout down to what has to move."""

from dataclasses import replace

from mpishard.layout.blocks import Layout


def goal_of(source: Layout, target: Layout) -> tuple[Layout, Layout]:
    """Both layouts without halos, and on one mesh where that can be, so that collectives show.

    The source stays partial over the axes to reduce. Axes that are partial in both are simply
    unused, so nothing travels along them. Along axes that become partial, only coordinate 0 is to
    get the value, unless they are to be averaged.
    """
    have, want = source.without_halo(), target.without_halo()
    if have.same_as(want):
        return have.complete(), have.complete()
    if moved := want.on(have.mesh):
        want = moved
    else:
        have = have.on(want.mesh) or have
    alike = (have.mesh, have.reduction) == (want.mesh, want.reduction)
    kept = set(have.partial) & set(want.partial) if alike else set()
    dropped, added = (tuple(a for a in each.partial if a not in kept) for each in (have, want))
    vacant = () if want.reduction == "average" else added
    have = replace(have, partial=dropped) if dropped else have.complete()
    return have, replace(want.complete(), vacant=vacant) if vacant else want.complete()
