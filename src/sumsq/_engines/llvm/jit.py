"""From LLVM IR to a function that Python can call. Nothing is written to disk."""

import ctypes
import functools
import itertools
import platform
from collections.abc import Callable
from typing import Any

from ..._base.interrupts import uninterrupted

_numbers = itertools.count()


@functools.cache
def _machine() -> tuple[Any, Any, Any]:
    import llvmlite.binding as llvm

    llvm.check_jit_execution()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=2, jit=True
    )
    return llvm, machine, llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


@functools.cache
def _compile(text: str) -> Callable[[bytes], int]:
    (llvm, machine, engine), name = _machine(), f"sumsq_{next(_numbers)}"
    module = llvm.parse_assembly(text.replace("@NAME", "@" + name))
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # variables into registers: the code needs no other optimisation
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine.add_module(module)
    engine.finalize_object()
    address = engine.get_function_address(name)
    engine.remove_module(module)
    module.close()
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)(address)


def compile_function(text: str) -> Callable[[bytes], int]:
    """It takes the words, packed, and runs without the GIL."""
    function: Callable[[bytes], int] = uninterrupted(_compile, text)
    return function


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@functools.cache
def is_usable() -> bool:
    """Whether llvmlite is installed, and can compile and run code here."""
    try:
        return compile_function("define i64 @NAME(ptr %words) {\nret i64 1\n}")(b"") == 1
    except Exception:  # no package, library or executable memory: each has its own type
        return False


def is_loaded() -> bool:
    return _machine.cache_info().currsize > 0


@functools.cache
def has_feature(name: str) -> bool:
    return bool(uninterrupted(lambda: _machine()[0].get_host_cpu_features().get(name)))


def has_float16() -> bool:
    """Without the instruction, LLVM calls a function that may not be there."""
    return has_feature("f16c") or platform.machine().lower() in ("arm64", "aarch64")
