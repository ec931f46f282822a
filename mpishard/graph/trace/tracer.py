"""The interpreter that writes calls down instead of running them."""

from typing import Any, TypeVar

from mpishard.executor.sites import user_site
from mpishard.graph.trace.builder import Builder, Traced, lack_of_values
from mpishard.graph.trace.numbers import Number
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import is_replicated
from mpishard.ops.core import ArrayValue, Primitive, spec_of
from mpishard.ops.loops.elementwise import elementwise_p

T = TypeVar("T")


class Tracer(Builder):
    number = Number

    def bind(self, primitive: Primitive, operands: tuple[Any, ...], parameters: Any) -> Any:
        if primitive.staged:
            return primitive.staged(self._record, *operands, **parameters)
        return self._record(primitive, *operands, **parameters)

    def pick_form(self, by_values: T, static: T) -> T:
        return static

    def require_values(self, what: str, way_out: str) -> None:
        raise TypeError(f"{user_site()}: {what} under jit.\n{way_out}")

    def plain_root(self) -> None:
        """A program holds its plain arrays on every rank."""

    def _record(self, primitive: Primitive, /, *operands: Any, **parameters: Any) -> Any:
        if primitive.needs_values:
            raise lack_of_values(primitive.needs_values)
        parameters = {key: _fixed(value) for key, value in parameters.items()}
        is_plain = not primitive.opaque and _are_plain(operands)
        if primitive is elementwise_p and not is_plain:  # A plain operand has no say in the layout.
            operands = tuple([x.wraps or x if type(x) is Traced else x for x in operands])
        plan = primitive.plan(*map(spec_of, operands), **parameters)
        results = self.append(primitive, operands, parameters, plan.results)
        for each in results if is_plain else ():
            each.is_plain = isinstance(each.spec, ArraySpec) and is_replicated(each.spec)
        if plan.result is None:
            return None
        return tuple(results) if type(plan.result) is tuple else results[0]


def _are_plain(operands: tuple[Any, ...]) -> bool:
    arrays = [x for x in operands if isinstance(x, ArrayValue) and isinstance(x.spec, ArraySpec)]
    return bool(arrays) and all(each.is_plain for each in arrays)


def _fixed(parameter: Any) -> Any:
    """A parameter is part of the program, so a number in it is needed now."""
    if type(parameter) in (tuple, list):
        return type(parameter)(map(_fixed, parameter))
    return parameter.needed() if type(parameter) is Number else parameter
