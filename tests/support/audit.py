"""Watches primitives run, and compares what they do with what they say of themselves."""

import numpy as np

from mpishard.graph.ir.graph import Instruction, Value
from mpishard.ops.core import Block, Primitive, spec_of


def audit(monkeypatch):
    """Every primitive is checked from now on. Gives the set of the names of those that have run."""
    seen = set()
    monkeypatch.setattr(Primitive, "run", _audited(Primitive.run, seen))
    return seen


def _audited(run, seen):
    def audited(primitive, operands, parameters):
        before = [_elements(each).tobytes() for each in operands]
        found = run(primitive, operands, parameters)
        seen.add(primitive.name)
        results = found if type(found) is tuple else (found,)
        values = tuple(Value(None) for _ in operands), tuple(Value(None) for _ in results)
        call = Instruction(primitive, values[0], parameters, values[1])
        written = [x for x, value in zip(operands, call.operands) if value in call.written]
        for x, earlier in zip(operands, before):
            changed = _elements(x).tobytes() != earlier
            assert not changed or any(_share(x, w) for w in written), f"{primitive.name} writes"
        if not written or "writes" in parameters:
            _check_results(call, operands, results)
        return found

    return audited


def _check_results(call, operands, results):
    name, promised = (
        call.primitive.name,
        call.primitive.plan(*map(spec_of, operands), **call.parameters).result,
    )
    assert promised is not None or call.has_effects, f"{name} seems to do nothing"
    if call.is_view and name != "from_local" and results[0].local.size:
        assert _share(results[0], operands[0]), f"{name} copies"
    shared = {value for group in call.shares for value in group}
    for x, value, spec in zip(
        results, call.results, promised if type(promised) is tuple else [promised]
    ):
        # Eagerly, shard_map goes by its function. The data decides a sparse matrix's lengths.
        if isinstance(x, Block) and name not in ("shard_map", "sparse_assemble"):
            assert spec_of(x) == spec, f"the rule of {name} gives {spec}, but its kernel {x.spec}"
            assert (x.padded.shape, x.padded.dtype) == (x.frame.shape, spec.dtype), name
            others = (*operands, *(each for each in results if each is not x))
            assert value in shared or not any(_share(x, each) for each in others), f"{name} aliases"


def _elements(x):
    return x.padded if isinstance(x, Block) else x if isinstance(x, np.ndarray) else np.empty(0)


def _share(x, y):
    return x is y or np.may_share_memory(_elements(x), _elements(y))
