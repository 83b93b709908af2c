"""`SimdVector`: `TILE_WIDTH` floats that numba treats as one number and keeps in vector registers.

Kernels compute the distances from one row to a tile of rows with ordinary arithmetic on this type. LLVM maps each
operation onto the vector instructions of the CPU, so speed does not depend on the automatic vectorization of loops.
"""

import operator
from collections.abc import Callable
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from frameclust.engine.kernel_types import TILE_WIDTH

type SimdVector = Any
type Emitter = Callable[..., Any]  # (LLVM builder, *LLVM vectors) -> LLVM value
type Lowering = Callable[[Any, Any, Any, Any], Any]  # numba's (context, builder, signature, arguments) -> LLVM value

_LLVM_FLOAT_VECTOR = ir.VectorType(ir.DoubleType(), TILE_WIDTH)
_LLVM_INT_VECTOR = ir.VectorType(ir.IntType(64), TILE_WIDTH)
_MANTISSA_BITS = _LLVM_INT_VECTOR([52] * TILE_WIDTH)
_EXPONENT_BIAS = _LLVM_INT_VECTOR([1023] * TILE_WIDTH)


class _VectorType(types.Type):
    """The numba type of an LLVM vector with `TILE_WIDTH` elements."""

    def __init__(self, name: str, element_type: Any) -> None:
        super().__init__(name)
        self.llvm_type = ir.VectorType(element_type, TILE_WIDTH)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """The data model that makes numba pass a `_VectorType` by value."""

    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.llvm_type)


_VECTOR_TYPE = _VectorType("SimdVector", ir.DoubleType())
_MASK_TYPE = _VectorType("SimdMask", ir.IntType(1))


def _emit_shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    """Emit a vector that consists of the `lanes` of `vector`."""
    lane_indices = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector, lane_indices)


def _mark_optimize_for_size(builder: Any) -> None:
    """Add `optsize` to the function being built, unless it has called `allow_unrolling`.

    Code on `SimdVector` is already vectorized. Unrolling its loops is rarely faster, and doubles the compile time.
    """
    if not hasattr(builder.function, "allows_unrolling"):
        builder.function.attributes.add("optsize")


@intrinsic
def allow_unrolling(_: Any) -> Any:
    """Exempt the calling function from `optsize`. Call it before any use of `SimdVector`."""
    return types.void(), lambda _, builder, *__: setattr(builder.function, "allows_unrolling", True)


@intrinsic
def optimize_for_size(_: Any) -> Any:
    """Compile the calling function with `optsize`, for scalar loops that gain nothing from unrolling."""
    return types.void(), lambda _, builder, *__: _mark_optimize_for_size(builder)


def _align_stack(builder: Any) -> None:
    """Align the stack of the function being built to 64 bytes.

    Otherwise spilled vectors can straddle cache lines or pages, which makes some threads up to 1.7 times slower.
    """
    builder.function.attributes.alignstack = 64
    builder.function.attributes.add("nounwind")  # llvmlite writes the alignment only if there is another attribute


def _make_lowering(emit: Emitter) -> Lowering:
    """Wrap `emit` as a numba lowering that first broadcasts scalar arguments to vectors."""

    def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def broadcast_argument(argument: Any, argument_type: Any) -> Any:
            if isinstance(argument_type, _VectorType):
                return argument
            scalar = context.cast(builder, argument, argument_type, types.float64)
            vector = builder.insert_element(_LLVM_FLOAT_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
            return _emit_shuffle(builder, vector, [0] * TILE_WIDTH)

        _mark_optimize_for_size(builder)
        _align_stack(builder)
        return emit(builder, *map(broadcast_argument, arguments, signature.args, strict=True))

    return lower_call


def _register_operator(python_operator: Any, result_type: _VectorType, emit: Emitter) -> None:
    """Define `python_operator` for two vectors, and for a vector and a scalar in either order."""
    type_callable(python_operator)(lambda _: lambda left, right: result_type if _VECTOR_TYPE in (left, right) else None)
    for left_type, right_type in product((_VectorType, types.Number), repeat=2):
        if _VectorType in (left_type, right_type):
            lower_builtin(python_operator, left_type, right_type)(_make_lowering(emit))


def _make_arithmetic_emitter(instruction: str) -> Emitter:
    """Return an emitter of the binary LLVM `instruction`, such as "fadd"."""
    return lambda builder, left, right: getattr(builder, instruction)(left, right, flags=("contract", "nsz"))


def _make_comparison_emitter(comparison: str) -> Emitter:
    """Return an emitter of the mask `left <comparison> right`, which is false where either is NaN."""
    return lambda builder, left, right: builder.fcmp_ordered(comparison, left, right)


def _make_selection_emitter(comparison: str) -> Emitter:
    """Return an emitter of `left if left <comparison> right else right`."""
    return lambda builder, left, right: builder.select(builder.fcmp_ordered(comparison, left, right), left, right)


def _make_unary_intrinsic(emit: Emitter, result_type: Any = _VECTOR_TYPE) -> Any:
    return intrinsic(lambda _, operand: (result_type(operand), _make_lowering(emit)))


def _make_binary_intrinsic(emit: Emitter) -> Any:
    return intrinsic(lambda _, left, right: (_VECTOR_TYPE(left, right), _make_lowering(emit)))


def _wrap_llvm_intrinsic(name: str) -> Any:
    """Return a numba intrinsic that applies `llvm.<name>` to each lane."""

    def emit_call(builder: Any, vector: Any) -> Any:
        function_type = ir.FunctionType(_LLVM_FLOAT_VECTOR, [_LLVM_FLOAT_VECTOR])
        function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v{TILE_WIDTH}f64")
        return builder.call(function, [vector])

    return _make_unary_intrinsic(emit_call)


def _make_reduction_intrinsic(emit_combination: Emitter) -> Any:
    """Return an intrinsic that reduces a vector to a scalar, by applying `emit_combination` to its halves."""

    def emit_reduction(builder: Any, vector: Any) -> Any:
        while vector.type.count > 1:
            half_width = vector.type.count // 2
            lower_half = _emit_shuffle(builder, vector, list(range(half_width)))
            upper_half = _emit_shuffle(builder, vector, list(range(half_width, 2 * half_width)))
            vector = emit_combination(builder, lower_half, upper_half)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return _make_unary_intrinsic(emit_reduction, types.float64)


def _emit_exponent(builder: Any, vector: Any) -> Any:
    """Emit floor(log2(vector)) for positive normal floats."""
    biased_exponent = builder.lshr(builder.bitcast(vector, _LLVM_INT_VECTOR), _MANTISSA_BITS)
    return builder.sitofp(builder.sub(biased_exponent, _EXPONENT_BIAS), _LLVM_FLOAT_VECTOR)


def _emit_power_of_two(builder: Any, exponents: Any) -> Any:
    """Emit 2 ** exponents, for floats with integer values."""
    biased_exponent = builder.add(builder.fptosi(exponents, _LLVM_INT_VECTOR), _EXPONENT_BIAS)
    return builder.bitcast(builder.shl(biased_exponent, _MANTISSA_BITS), _LLVM_FLOAT_VECTOR)


def _emit_any(builder: Any, mask: Any) -> Any:
    """Emit whether any lane of `mask` is true."""
    bits_type = ir.IntType(TILE_WIDTH)
    return builder.icmp_unsigned("!=", builder.bitcast(mask, bits_type), bits_type(0))


def _emit_bitmask(builder: Any, mask: Any) -> Any:
    """Emit a 64-bit integer whose bit i is lane i of `mask`."""
    return builder.zext(builder.bitcast(mask, ir.IntType(TILE_WIDTH)), ir.IntType(64))


def _emit_element_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the address of `array.flat[offset]`, where `arguments` starts with (array, offset)."""
    array, offset = arguments[:2]
    data_pointer = context.make_array(signature.args[0])(context, builder, array).data
    return builder.gep(data_pointer, [offset])


def _get_storage_type(array_type: Any) -> Any:
    """Return the LLVM type of `TILE_WIDTH` elements of an array of the numba type `array_type`."""
    if array_type.dtype not in (types.float64, types.float32) or array_type.layout != "C":
        raise TypeError(f"load() and store() require a C-contiguous float32 or float64 array; got {array_type}.")
    return _LLVM_FLOAT_VECTOR if array_type.dtype == types.float64 else ir.VectorType(ir.FloatType(), TILE_WIDTH)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Return `array.flat[offset : offset + TILE_WIDTH]` as a vector, without a bounds check."""
    storage_type = _get_storage_type(array)

    def lower_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _mark_optimize_for_size(builder)
        address = _emit_element_address(context, builder, signature, arguments)
        pointer = builder.bitcast(address, storage_type.as_pointer())
        return builder.fpext(builder.load(pointer, align=4, typ=storage_type), _LLVM_FLOAT_VECTOR)

    return _VECTOR_TYPE(array, types.intp), lower_load


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write `vector` to `array.flat[offset : offset + TILE_WIDTH]`, without a bounds check."""
    storage_type = _get_storage_type(array)

    def lower_store(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _mark_optimize_for_size(builder)
        address = _emit_element_address(context, builder, signature, arguments)
        pointer = builder.bitcast(address, storage_type.as_pointer())
        builder.store(builder.fptrunc(arguments[2], storage_type), pointer, align=4)

    return types.void(array, types.intp, vector), lower_store


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading `array.flat[offset]` into the CPU cache."""

    def lower_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(_emit_element_address(context, builder, signature, arguments), cgutils.voidptr_t)
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [pointer, int32(0), int32(3), int32(1)])  # read access, maximum locality, data cache

    return types.void(array, types.intp), lower_prefetch


@intrinsic
def where(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Select `if_true` or `if_false` in each lane according to `mask`, like `numpy.where`."""
    return _VECTOR_TYPE(mask, if_true, if_false), _make_lowering(lambda builder, *vectors: builder.select(*vectors))


_ARITHMETIC_INSTRUCTIONS = {operator.add: "fadd", operator.sub: "fsub", operator.mul: "fmul", operator.truediv: "fdiv"}
for _operator, _instruction in _ARITHMETIC_INSTRUCTIONS.items():
    _register_operator(_operator, _VECTOR_TYPE, _make_arithmetic_emitter(_instruction))

# Every comparison with NaN is false, including `!=`.
_COMPARISONS = {operator.eq: "==", operator.ne: "!=", operator.le: "<=", operator.gt: ">"}
for _operator, _comparison in _COMPARISONS.items():
    _register_operator(_operator, _MASK_TYPE, _make_comparison_emitter(_comparison))

broadcast = _make_unary_intrinsic(lambda _, vector: vector)  # the lowering copies the scalar to every lane
absolute = _wrap_llvm_intrinsic("fabs")
sqrt = _wrap_llvm_intrinsic("sqrt")
floor = _wrap_llvm_intrinsic("floor")
extract_exponent = _make_unary_intrinsic(_emit_exponent)
make_power_of_two = _make_unary_intrinsic(_emit_power_of_two)

# Both return their second argument where either is NaN.
minimum = _make_binary_intrinsic(_make_selection_emitter("<"))
maximum = _make_binary_intrinsic(_make_selection_emitter(">"))

reduce_sum = _make_reduction_intrinsic(_make_arithmetic_emitter("fadd"))
reduce_min = _make_reduction_intrinsic(_make_selection_emitter("<"))
reduce_max = _make_reduction_intrinsic(_make_selection_emitter(">"))
reduce_any = _make_unary_intrinsic(_emit_any, types.boolean)
to_bitmask = _make_unary_intrinsic(_emit_bitmask, types.int64)
