"""numba pipelines that omit the steps that frameclust's kernels do not need. They apply to no other function.

numba optimizes every function three times, and generates machine code even for one that is only inlined. Here a
function is optimized once, and only kernels become machine code.
"""

from typing import Any

from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.runtime import rtsys
from numba.core.typed_passes import NativeLowering, NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

from frameclust.support.garbage_collection import pause_garbage_collection

_OMITTED_PASSES = InlineClosureLikes, NopythonRewrites  # kernels have no closures and no array expressions
_PYTHON_WRAPPER_PREFIX = "_ZN7cpython"


class _Library(JITCodeLibrary):
    """The LLVM module of one function, into which the modules of its callees are linked."""

    is_optimized_for_size = False

    def add_linking_library(self, library: Any) -> None:
        if library is not rtsys.library:  # kernels count no references
            super().add_linking_library(library)

    def add_ir_module(self, ir_module: Any) -> None:
        for function in ir_module.functions:
            self.is_optimized_for_size |= "optsize" in function.attributes
            if function.name.startswith(_PYTHON_WRAPPER_PREFIX):  # it only unpacks the arguments, once per call
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(ir_module)

    def finalize(self) -> None:
        # Inlined code takes the attributes of its caller, so its loops must be unrolled and vectorized beforehand.
        if self.is_optimized_for_size:
            for callee in self._linking_libraries:
                if isinstance(callee, _InlineLibrary) and not callee.is_optimized_for_size:
                    callee.optimize_for_speed()
        super().finalize()

    def _run_full_optimization(self, module: Any) -> None:
        pass_manager, pass_builder = self.codegen._module_pass_manager()
        pass_manager.run(module, pass_builder)


class _KernelLibrary(_Library):
    """The module of a kernel."""

    def _optimize_functions(self, module: Any) -> None:
        """Move variables from the stack to registers, which makes the module several times smaller."""
        pass_manager = llvm.create_new_module_pass_manager()
        pass_manager.add_sroa_pass()
        pass_manager.add_simplify_cfg_pass()
        pass_manager.run(module, self.codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        self._run_full_optimization(self._final_module)


class _InlineLibrary(_Library):
    """The module of a function that only kernels call."""

    _is_fully_optimized = False

    def optimize_for_speed(self) -> None:
        """Fully optimize the module, unless that was done for another caller."""
        if not self._is_fully_optimized:
            self._run_full_optimization(self._final_module)
            self._shared_module = None  # the copy that callers link
            self._is_fully_optimized = True

    def _optimize_final_module(self) -> None:
        """Leave the optimization to the kernel."""

    def _finalize_final_module(self) -> None:
        """Generate machine code only for the global variables, in which numba stores the function's environment."""
        self._finalized = True
        variables_module = self._get_module_for_linking().clone()
        pass_manager = llvm.create_new_module_pass_manager()
        pass_manager.add_global_dead_code_eliminate_pass()
        pass_manager.run(variables_module, self.codegen._pass_builder())
        self.codegen._add_module(variables_module)


class _Lower(Lower):
    def delvar(self, name: str) -> None:
        """Emit nothing at the end of a variable's lifetime, since there is no reference to release."""


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "frameclust_lowering"
    lowering_class = _Lower


class KernelCompiler(Compiler):
    """The `pipeline_class` of a function that Python calls."""

    library_class: type[_Library] = _KernelLibrary

    def define_pipelines(self) -> list[Any]:
        [pipeline] = super().define_pipelines()
        pipeline.passes = [
            (_Lowering if compiler_pass is NativeLowering else compiler_pass, description)
            for compiler_pass, description in pipeline.passes
            if compiler_pass not in _OMITTED_PASSES
        ]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        with pause_garbage_collection():
            return super().compile_extra(function)


class InlineCompiler(KernelCompiler):
    """The `pipeline_class` of a function that only kernels call."""

    library_class = _InlineLibrary
