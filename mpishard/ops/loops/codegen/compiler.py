"""Makes machine code of LLVM IR, or loads it from the disk. Code that nothing refers to is freed."""

import ctypes
import re
from functools import cache
from itertools import count
from threading import Lock
from typing import Any, NamedTuple

import llvmlite
from llvmlite import binding

from mpishard.ops.loops.codegen import disk, host
from mpishard.ops.loops.codegen.emitter import ENTRY

_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
_lock, _libraries = Lock(), count()


class Code(NamedTuple):
    run: Any
    """Takes the address of its table, and lets go of the GIL."""
    address: int
    library: Any
    """Owns the machine code."""


def code_for(module: Any) -> Code:
    text = str(module)
    with _lock:  # Simulated ranks wait for the first of them.
        machine, linker = _tools()
        key = f"{llvmlite.__version__} {machine.triple} {host.processor()}\n{text}"
        if not (image := disk.read(key)):
            disk.write(key, image := _compile(text, machine))
        builder = binding.JITLibraryBuilder().add_object_img(image).add_current_process()
        for symbol in set(re.findall(r"_ZGV\w+", text)):
            builder.import_symbol(symbol, host.address_of(symbol))
        library = builder.export_symbol(ENTRY).link(linker, f"loop{next(_libraries)}")
    return Code(_PROTOTYPE(library[ENTRY]), library[ENTRY], library)


def _compile(text: str, machine: Any) -> bytes:
    """The loops are vectorised already. More passes would undo the guards against false faults."""
    module = binding.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = binding.create_new_module_pass_manager()
    passes.add_verifier()
    passes.add_sroa_pass()
    passes.add_loop_rotate_pass()
    passes.run(
        module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options())
    )
    return bytes(machine.emit_object(module))


@cache
def _tools() -> tuple[Any, Any]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    name, features, *_ = host.processor()
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(name, features, reloc="pic", codemodel="small")
    # Only JITLink keeps code and constants within the reach of the small code model.
    return machine, binding.create_lljit_compiler(use_jit_link=True)
