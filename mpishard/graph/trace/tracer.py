"""The interpreter that writes calls down instead of running them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.executor.context import current
from mpishard.executor.sites import user_site
from mpishard.graph.ir.aliasing import written
from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.layout.mesh import Mesh
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import everybody, is_replicated
from mpishard.ops.comm.movement import reshard_p
from mpishard.ops.core.bind import Primitive, interpreter
from mpishard.ops.core.block import Block
from mpishard.ops.core.operands import Plain, RunTimeNumber, Spec, spec_of
from mpishard.ops.creation.basic import from_local_p

_NEED_DATA = {"gather": "gather()", "mask_offsets": "a shape that depends on the data"}


class Traced:
    """What a `ShardedArray` holds while its function is traced."""

    is_plain = False
    """Whether no sharded array went into it, so that eagerly NumPy alone would make it."""
    is_scalar = False
    """Whether the eager call gives a NumPy scalar here."""

    def __init__(self, tracer: Tracer, value: Value) -> None:
        self.tracer, self.value, self.spec = tracer, value, value.spec
        self.wraps: Traced | None = None
        """The plain array that this one shows as a replicated one."""

    def __getattr__(self, name: str) -> Any:
        if name == "layout" and isinstance(self.spec, ArraySpec):
            return self.spec.layout
        if name == "place" and isinstance(self.spec, ArraySpec):
            return self.spec.sharding.mesh._place
        if name in ("shape", "dtype") and isinstance(self.spec, Plain):
            return getattr(self.spec, name)
        if name.startswith("__") or name in ("memory", "borrowed"):
            raise AttributeError(name)
        self.tracer.check_running()
        return needs_data(
            "a Python branch, a conversion to a number or to NumPy, or .local"
            if name == "local"
            else f".{name}"
        )

    def __repr__(self) -> str:
        return "traced"


class Tracer:
    def __init__(self, mesh: Mesh | None = None) -> None:
        self.graph = Graph()
        self.captured: dict[Any, Value] = {}
        """Arrays that the function found for itself. They are the graph's last inputs."""
        self._mesh: Mesh | None = mesh or getattr(interpreter.get(), "_mesh", None)
        self.site, self.finished = user_site(), False
        self._errstate = np.geterr()

    def input(self, spec: Spec) -> Traced:
        self.graph.inputs.append(Value(spec))
        return Traced(self, self.graph.inputs[-1])

    @contextmanager
    def active(self) -> Iterator[None]:
        token, self.finished = interpreter.set(self), False
        try:
            yield
        finally:
            interpreter.reset(token)
            self.finished = True

    def check_running(self) -> None:
        if self.finished:
            raise TypeError(
                f"{user_site()}: this value was made while jit traced the call at {self.site}, and "
                "stands for nothing now that the function has returned.\nReturn it from the "
                "function, or write it into an existing array, as in u[...] = value."
            )

    def value_of(self, operand: Any) -> Value:
        if isinstance(operand, RunTimeNumber):
            operand = operand.as_operand()
        if isinstance(operand, Traced):
            if operand.tracer is self:
                return operand.value
            operand.tracer.check_running()
        if isinstance(operand, Block | Traced):
            if operand not in self.captured:
                self.captured[operand] = self.input(operand.spec).value
            return self.captured[operand]
        value = Value(spec_of(operand))
        self.graph.constants[value] = operand.copy() if getattr(operand, "ndim", 0) else operand
        return value

    def replicated(self, plain: Any, writable: bool = False) -> ShardedArray:
        """A plain array, traced or not, as a sharded one: that has all of NumPy's functions."""
        mesh = everybody(self._mesh or current().default_mesh)
        spec = ArraySpec(plain.shape, plain.dtype, Sharding(mesh))
        parameters = {"spec": spec, "padded": False, "writable": writable}
        (found,) = self._append(from_local_p, (plain,), parameters, [spec])
        found.is_plain, found.wraps = True, plain if isinstance(plain, Traced) else None
        return ShardedArray(found)  # type: ignore[arg-type]

    def __call__(self, primitive: Primitive, /, *operands: Any, **parameters: Any) -> Any:
        name = primitive.name
        if name in _NEED_DATA:
            needs_data(_NEED_DATA[name])
        if name == "item":  # A scalar stays an array without dimensions.
            primitive, parameters = _replicating(primitive.rule(*operands))
        parameters = {key: _fixed(value) for key, value in parameters.items()}
        is_plain = "writes" not in parameters and _are_plain(operands)
        if name == "elementwise" and not is_plain:  # A plain operand has no say in the layout.
            operands = tuple(x.wraps or x if type(x) is Traced else x for x in operands)
        found = primitive.rule(*operands, **parameters)
        several = not isinstance(found, ArraySpec | Plain)
        specs = [] if found is None else found if several else [found]
        results = self._append(primitive, operands, parameters, specs)
        for each in results:
            if isinstance(each.spec, ArraySpec):
                each.is_scalar = name == "item"
                each.is_plain = each.is_scalar or (is_plain and is_replicated(each.spec))
        if name == "python_number":
            from mpishard.graph.trace.numbers import Number  # Which is built on this module.

            return Number(results[0])
        if found is None or (specs and not results):
            return None
        return results if several else results[0]

    def _note_errstate(self) -> None:
        for kind, action in np.geterr().items() - self._errstate.items():
            if action == "ignore":
                self.graph.ignored.add(kind)
            elif action != "warn":
                raise TypeError(
                    f"{user_site()}: errstate({kind}={action!r}) cannot hold for a part of a "
                    "compiled function, whose operations are fused.\nPut it around the call."
                )

    def _append(
        self, primitive: Primitive, operands: Any, parameters: dict[str, Any], specs: Any
    ) -> tuple[Traced, ...]:
        self._note_errstate()
        values = tuple(map(self.value_of, operands))
        instruction = Instruction(primitive, values, parameters, (), user_site())
        self.graph.instructions.append(instruction)
        if "writes" in parameters or not written(instruction):
            instruction.results = tuple(map(Value, specs))
        return tuple(Traced(self, value) for value in instruction.results)


def needs_data(what: str) -> NoReturn:
    raise TypeError(
        f"{user_site()}: {what} needs an array's elements, which are not known while jit traces.\n"
        "Use numpy.where or ms.cond to choose, ms.shard_map for blocks, or ms.callback to look."
    )


def _are_plain(operands: tuple[Any, ...]) -> bool:
    arrays = [each for each in operands if isinstance(getattr(each, "spec", None), ArraySpec)]
    return bool(arrays) and all(type(each) is Traced and each.is_plain for each in arrays)


def _fixed(parameter: Any) -> Any:
    """A parameter is part of the program, so a number in it is needed now."""
    if type(parameter) in (tuple, list):
        return type(parameter)(map(_fixed, parameter))
    return parameter.needed() if isinstance(parameter, RunTimeNumber) else parameter


def _replicating(spec: ArraySpec) -> tuple[Primitive, dict[str, Any]]:
    return reshard_p, {"sharding": spec.sharding, "max_scratch": None}
