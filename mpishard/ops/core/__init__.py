"""What a primitive is, and how it is called."""

from mpishard.ops.core.block import Block, Frame, check_complete
from mpishard.ops.core.failures import guarded
from mpishard.ops.core.interpreter import Interpreter
from mpishard.ops.core.numpy_internals import ERRSTATE
from mpishard.ops.core.operands import WEAK_TYPES, Plain, RunTimeNumber, Spec, sample, spec_of
from mpishard.ops.core.plan import Plan, Routine, RunTimeStep
from mpishard.ops.core.primitive import Primitive, primitive
from mpishard.ops.core.stack import bind, current_interpreter
from mpishard.ops.core.value import ArrayValue

__all__ = [
    "ERRSTATE",
    "WEAK_TYPES",
    "ArrayValue",
    "Block",
    "Frame",
    "Interpreter",
    "Plain",
    "Plan",
    "Primitive",
    "Routine",
    "RunTimeNumber",
    "RunTimeStep",
    "Spec",
    "bind",
    "check_complete",
    "current_interpreter",
    "guarded",
    "primitive",
    "sample",
    "spec_of",
]
