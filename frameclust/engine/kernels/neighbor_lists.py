"""Sorted neighbor lists for a tile of queries, with one SIMD lane per query.

Entry i of the lists is a vector of costs and a vector of ranks, at `i * ENTRY_SIZE` in a flat array. Entry 0 is the
worst. A candidate is usually a neighbor of several adjacent queries, and is inserted into their lists at once.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from frameclust.engine.kernel_types import TILE_WIDTH
from frameclust.engine.kernels.jit import compile_inline
from frameclust.engine.kernels.simd import optimize_for_size
from frameclust.support.typing import Floats, Ints

type _Entry = list[Any]  # LLVM vectors: the costs and the ranks of a group of lanes

ENTRY_SIZE = 2 * TILE_WIDTH
GROUP_WIDTH = TILE_WIDTH // 8  # the lanes of one vector register

_LLVM_GROUP = ir.VectorType(ir.DoubleType(), GROUP_WIDTH)
_LLVM_GROUP_MASK = ir.VectorType(ir.IntType(1), GROUP_WIDTH)
_LLVM_WIDE_MASK = ir.VectorType(ir.IntType(64), GROUP_WIDTH)


@compile_inline
def load_list(costs: Floats, ranks: Ints, length: int, lists: Floats, lane: int) -> None:
    """Copy the first `length` entries of `costs` and `ranks` into the list of `lane`."""
    optimize_for_size()
    for entry in range(length):
        lists[np.uint64(entry * ENTRY_SIZE + lane)] = costs[entry]
        lists[np.uint64(entry * ENTRY_SIZE + TILE_WIDTH + lane)] = ranks[entry]


@compile_inline
def store_list(lists: Floats, lane: int, costs: Floats, ranks: Ints) -> None:
    """Copy the list of `lane` into `costs` and `ranks`."""
    optimize_for_size()
    for entry in range(len(costs)):
        costs[entry] = lists[np.uint64(entry * ENTRY_SIZE + lane)]
        ranks[entry] = lists[np.uint64(entry * ENTRY_SIZE + TILE_WIDTH + lane)]


class _GroupEmitter:
    """Emits the LLVM instructions on the lists of one group of lanes, whose first cost is at `address`."""

    def __init__(self, builder: Any, address: Any) -> None:
        self.builder = builder
        self.address = address

    def broadcast(self, scalar: Any) -> Any:
        vector = self.builder.insert_element(_LLVM_GROUP(ir.Undefined), scalar, ir.IntType(32)(0))
        return self.builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), GROUP_WIDTH)(None))

    def get_pointers(self, index: Any) -> list[Any]:
        builder = self.builder
        costs = builder.gep(self.address, [builder.mul(index, index.type(ENTRY_SIZE))])
        ranks = builder.gep(costs, [index.type(TILE_WIDTH)])
        return [builder.bitcast(address, _LLVM_GROUP.as_pointer()) for address in (costs, ranks)]

    def load_entry(self, index: Any) -> _Entry:
        return [self.builder.load(pointer, align=8, typ=_LLVM_GROUP) for pointer in self.get_pointers(index)]

    def store_entry(self, index: Any, entry: _Entry) -> None:
        for vector, pointer in zip(entry, self.get_pointers(index), strict=True):
            self.builder.store(vector, pointer, align=8)

    def select_entry(self, mask: Any, if_true: _Entry, if_false: _Entry) -> _Entry:
        return [self.builder.select(mask, *vectors) for vectors in zip(if_true, if_false, strict=True)]

    def compare_entries(self, entry: _Entry, candidate: _Entry, tolerance: Any) -> Any:
        """Emit the mask of the lanes in which `entry` sorts after `candidate`, by the rule of `is_worse`."""
        builder = self.builder
        tie_lower = builder.fmul(candidate[0], self.broadcast(builder.fsub(tolerance.type(1), tolerance)))
        tie_upper = builder.fmul(candidate[0], self.broadcast(builder.fadd(tolerance.type(1), tolerance)))
        has_higher_rank = builder.fcmp_ordered(">", entry[1], candidate[1])
        loses_tie = builder.and_(builder.fcmp_ordered(">=", entry[0], tie_lower), has_higher_rank)
        return builder.or_(builder.fcmp_ordered(">", entry[0], tie_upper), loses_tie)

    def insert_entry(self, candidate: _Entry, mask: Any, list_length: Any, tolerance: Any) -> None:
        """Emit a loop that replaces entry 0 with `candidate` in the lanes of `mask`, and moves it to its position."""
        builder = self.builder
        one = list_length.type(1)
        first_entry = self.select_entry(mask, candidate, self.load_entry(list_length.type(0)))
        # The loop variables: the entry at the current index, and the lanes in which that is the candidate. A mask of
        # single bits would be packed and unpacked in every iteration.
        current_variables = [cgutils.alloca_once_value(builder, vector) for vector in first_entry]
        mask_variable = cgutils.alloca_once_value(builder, builder.sext(mask, _LLVM_WIDE_MASK))
        last_index = builder.sub(list_length, one)
        with cgutils.for_range(builder, last_index) as loop:
            current = list(map(builder.load, current_variables))
            following = self.load_entry(builder.add(loop.index, one))
            is_worse = self.compare_entries(following, candidate, tolerance)
            wide_mask = builder.and_(builder.load(mask_variable), builder.sext(is_worse, _LLVM_WIDE_MASK))
            builder.store(wide_mask, mask_variable)
            is_swapped = builder.icmp_signed("<", wide_mask, _LLVM_WIDE_MASK(None))
            self.store_entry(loop.index, self.select_entry(is_swapped, following, current))
            next_current = self.select_entry(is_swapped, candidate, following)
            for vector, variable in zip(next_current, current_variables, strict=True):
                builder.store(vector, variable)
        self.store_entry(last_index, list(map(builder.load, current_variables)))


@intrinsic
def insert_into_group(
    _: Any, lists: Any, list_length: Any, first_lane: Any, lanes: Any, costs: Any, rank: Any, tolerance: Any
) -> Any:
    """Insert a candidate with `rank` and one of `costs` per lane into `GROUP_WIDTH` lists from `first_lane` on.

    Only the lists in the bitmask `lanes` change, and they lose their worst entry. No branch depends on the costs.
    """

    def lower_insertion(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lists, list_length, first_lane, lanes, costs, rank, tolerance = arguments
        array_model = context.make_array(signature.args[0])
        emitter = _GroupEmitter(builder, builder.gep(array_model(context, builder, lists).data, [first_lane]))
        cost_address = builder.gep(array_model(context, builder, costs).data, [first_lane])
        candidate = [builder.load(cost_address, align=8, typ=_LLVM_GROUP), emitter.broadcast(rank)]
        group_bits = builder.trunc(builder.lshr(lanes, first_lane), ir.IntType(GROUP_WIDTH))
        emitter.insert_entry(candidate, builder.bitcast(group_bits, _LLVM_GROUP_MASK), list_length, tolerance)

    array = types.float64[::1]
    return types.void(
        array, types.int64, types.int64, types.int64, array, types.float64, types.float64
    ), lower_insertion
