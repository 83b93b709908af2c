"""`Column`, a dataframe column as a NumPy array, and `Kind`, the interface that interprets its values.

Each class refers to the other, so they share this module. The concrete kinds are in `frameclust.data.kinds`.
"""

from collections.abc import Callable, Hashable
from dataclasses import MISSING, dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from frameclust.data.reading import VERBATIM, Reading
from frameclust.data.scalars import ValueType, canonicalize_value
from frameclust.data.segments import count_codes
from frameclust.support.errors import ColumnError, FrameclustError
from frameclust.support.privacy import restore_hashed_values
from frameclust.support.typing import Array, Bools, Floats, Ints

EPSILON = float(np.finfo(float).eps)

_KIND_SINGLETONS: dict[type, Any] = {}


@dataclass(slots=True)
class Column:
    """A column's values, with the metadata needed to convert such values back to the original dtype.

    `values` is a (rows,) or (rows, width) float array with NaN for missing values or, in a *coded* column, a (rows,)
    array of indices into `categories` with -1 for missing values. Temporal values are in seconds.
    """

    name: Hashable
    kind: Kind
    values: Array
    value_type: ValueType = "floats"
    dtype: Any = None  # in the original frame
    categories: Any = None  # a NumPy, Arrow or pandas array; some categories may be unused
    origin: int = 0  # an offset subtracted from values that a float cannot represent exactly
    epsilon: float = 0.0  # the machine epsilon of the original float dtype
    reading: Reading = VERBATIM
    noise_code: int | None = None  # the label code of noise rows; external indices treat it as an ordinary value
    # The last two fields describe a column as it was read; `with_values` resets them.
    is_known_complete: bool = False  # no value is missing, so no scan for missing values is needed
    has_declared_categories: bool = False  # the categories come from a categorical dtype

    @property
    def is_coded(self) -> bool:
        """Whether `values` are indices into `categories`."""
        return self.categories is not None

    @property
    def axis_count(self) -> int:
        """The number of numeric axes that the column occupies."""
        return self.kind.count_axes(self)

    @property
    def content_description(self) -> str:
        """The type of the values, as a plural noun phrase for error messages."""
        return f"vectors of length {self.values.shape[1]}" if self.values.ndim == 2 else self.value_type

    def with_values(self, values: Array) -> Column:
        """Return a column with the same metadata and the given `values`."""
        return Column(  # `dataclasses.replace` is too slow for this hot path
            self.name,
            self.kind,
            values,
            self.value_type,
            self.dtype,
            self.categories,
            self.origin,
            self.epsilon,
            self.reading,
            self.noise_code,
        )

    def take(self, row_indices: Ints | slice) -> Column:
        """Return a column of the rows at `row_indices`."""
        # `ndarray.take` is faster than indexing, but it first copies the whole of a non-contiguous array.
        if isinstance(row_indices, slice) or not self.values.flags.c_contiguous:
            return self.with_values(self.values[row_indices])
        return self.with_values(self.values.take(row_indices, axis=0))

    def with_all_missing(self, row_count: int) -> Column:
        """Return a column with the same metadata and `row_count` missing values."""
        missing_value = np.int32(-1) if self.is_coded else np.nan
        shape = (row_count, *self.values.shape[1:])
        return self.with_values(np.full(shape, missing_value))

    def get_valid_mask(self) -> Bools:
        """Return a (rows,) mask of the non-missing values. A vector is missing if any element is NaN."""
        if self.is_coded:
            return self.values >= 0
        is_missing = np.isnan(self.values)
        if is_missing.ndim == 2:
            return ~np.asarray(is_missing.any(axis=1))
        return ~is_missing

    def is_empty(self) -> bool:
        """Return whether every value is missing. The first row usually decides this without a full scan."""
        if self.values.ndim == 1 and len(self.values):
            min_valid_value = 0 if self.is_coded else -np.inf
            if self.values[0] >= min_valid_value:
                return False
        elif self.take(slice(1)).get_valid_mask().any():
            return False
        return not self.get_valid_mask().any()

    def find_used_codes(self) -> Ints:
        """Return the codes that occur in a coded column, in ascending order and without -1."""
        return count_codes(self.values, len(self.categories)).nonzero()[0]

    def count_distinct(self) -> int:
        """Return the number of distinct non-missing values."""
        if self.is_coded:
            return len(self.find_used_codes())
        valid_values = self.values[self.get_valid_mask()]
        return len(np.unique(valid_values, axis=0 if valid_values.ndim == 2 else None))

    def get_category_values(self, codes: Ints | None = None) -> list[Any]:
        """Return the category of each of `codes` as a Python value, None for -1. By default, return all categories."""
        if codes is None:
            return list(self.categories.tolist())
        if len(self.categories) <= 2 * len(codes):  # converting all categories is then faster than selecting some
            values_by_code = [*self.categories.tolist(), None]
            return [values_by_code[code] for code in codes.tolist()]
        valid_values = iter(self.categories.take(codes[codes >= 0]).tolist())
        return [next(valid_values) if code >= 0 else None for code in codes.tolist()]

    def get_canonical_values(self, codes: Ints | None = None) -> list[Any]:
        """Return `get_category_values(codes)` in the library-independent, serializable form of `canonicalize_value`."""
        return [value if type(value) is str else canonicalize_value(value) for value in self.get_category_values(codes)]

    def recode(self, new_codes: Ints, categories: Any) -> Column:
        """Return the column coded against `categories`, where `new_codes[code]` replaces each current code."""
        code_table = np.empty(len(new_codes) + 1, np.int32)
        code_table[:-1] = new_codes
        code_table[-1] = -1  # missing values stay missing
        column = self.with_values(code_table[self.values])
        column.categories = categories
        column.has_declared_categories = self.has_declared_categories
        return column

    def align_categories(self, categories: list[Any], normalizer: Callable[[str], str] | None = None) -> Column:
        """Return the column coded against `categories`, followed by any other values that occur in it.

        Two values match if their keys are equal: `normalizer` of their text or, without one, `canonicalize_value`.
        `categories` may contain the hashed values of a saved fit.
        """

        def compute_keys(values: list[Any]) -> list[Any]:
            return list(map(normalizer, map(str, values)) if normalizer else map(canonicalize_value, values))

        current_categories = self.get_category_values()
        hashable_values = map(str if normalizer else canonicalize_value, current_categories)
        new_categories = restore_hashed_values(categories, hashable_values, normalizer)
        new_code_by_key = {key: code for code, key in enumerate(compute_keys(new_categories))}
        current_keys = compute_keys(current_categories)

        if not new_code_by_key.keys() >= set(current_keys):
            for code in self.find_used_codes().tolist():
                if current_keys[code] not in new_code_by_key:
                    new_code_by_key[current_keys[code]] = len(new_categories)
                    new_categories.append(current_categories[code])

        new_codes = np.array([new_code_by_key.get(key, -1) for key in current_keys], np.int64)
        if normalizer is None:  # prefer the column's own objects, which convert back to its dtype
            for code in np.flatnonzero(new_codes >= 0):
                new_categories[new_codes[code]] = current_categories[code]
        return self.recode(new_codes, np.fromiter(new_categories, object))

    def mask_noise(self) -> Column:
        """Return a label column with `noise_code` replaced by the missing code, -1."""
        if self.noise_code is None:
            return self
        return self.with_values(np.where(self.values == self.noise_code, -1, self.values))

    def with_origin(self, origin: int) -> Column:
        """Return a column of the same numbers, stored as offsets from `origin`."""
        if origin == self.origin:
            return self
        return replace(self, values=self.values + float(self.origin - origin), origin=origin)

    def to_floats(self) -> Floats:
        """Return the values of a numeric or boolean column as floats, with codes decoded and `origin` added."""
        if self.is_coded:
            category_values = np.array(self.get_category_values(), float)
            return np.append(category_values, np.nan)[self.values]
        return self.values + float(self.origin) if self.origin else self.values


@dataclass(frozen=True, eq=False)
class Kind:
    """The base class of column kinds, which define how a column is read, measured, averaged and displayed.

    To add a kind, write a frozen dataclass that inherits from this one, set `name`, and register it in
    `frameclust.data.kinds.KINDS`. Its fields are saved under the keys that `KIND_FIELDS_BY_KEY` lists. The default
    hooks treat a column as one numeric axis; override only those that differ. `kinds/cyclic.py` is a short example.

    A feature is read in this order: `get_input_names` selects the frame's columns, `storage_kind.convert_column`
    converts each, `resolve` validates them once, and `build_feature` combines them. Metrics then see only
    `count_axes` and `compute_coordinates`. Hooks may run on several threads and must not modify their arguments.
    """

    name: ClassVar[str]  # identifies the kind in `kinds=`, `schema()` and saved files
    is_context: ClassVar[bool] = False  # VDM may discretize its single axis and use the bins as classes
    is_unbounded: ClassVar[bool] = False  # robust scaling log-compresses its outliers
    has_totals: ClassVar[bool] = False  # its values are checked for a spreadsheet's totals row
    is_mixture: ClassVar[bool] = False  # its axes are indicators of categories, several per row; they are never scaled

    def __new__(cls, *_args: Any, **_kwargs: Any) -> Self:
        """Return a singleton for a kind without fields, so that the many comparisons on a wide frame are fast."""
        instance = super().__new__(cls)
        return instance if fields(cls) else _KIND_SINGLETONS.setdefault(cls, instance)

    # Reading

    @classmethod
    def from_defaults(cls) -> Kind:
        """Return the instance that `name` alone selects in `kinds=`. Raise if a field has no default."""
        required_fields = [field.name for field in fields(cls) if field.default is MISSING]
        if required_fields:
            raise FrameclustError(
                f"The kind {cls.name!r} has required parameters. Pass fc.{cls.__name__}({', '.join(required_fields)})."
            )
        return cls()

    @classmethod
    def infer_from_column(cls, column: Column) -> Kind | None:
        """Return an instance if the default metric should use this kind for `column` undeclared, and None otherwise.

        Decide from `column.value_type`. By default a kind is used only where `kinds=` declares it.
        """
        return None

    @property
    def storage_kind(self) -> Kind:
        """The kind that the input columns are converted to, such as `CONTINUOUS` for floats or `NOMINAL` for codes.

        Override it with a class attribute. `resolve` and `build_feature` are only needed if it is not `self`.
        """
        return self

    def get_input_names(self, name: Hashable) -> tuple[Hashable, ...]:
        """Return the names of the frame's columns from which the feature `name` is built; by default, `name` itself."""
        return (name,)

    def convert_column(self, column: Column) -> Column:
        """Convert `column` from the kind that its dtype implies to this kind, or raise `FrameclustError`.

        Only a kind that is its own `storage_kind` needs to override this.
        """
        if column.kind == self:
            return column
        raise FrameclustError(
            f"Column {column.name!r} holds {column.content_description}, which cannot be read as {self.name}. "
            "Convert it in the frame first."
        )

    def resolve(self, inputs: list[Column]) -> Kind:
        """Validate `inputs`, and return the kind with any fields that depend on the data filled in.

        `inputs` has one column for each of `get_input_names`, and represents the whole frame, not one chunk.
        Raise `FrameclustError` if their values are invalid.
        """
        return self

    def build_feature(self, name: Hashable, inputs: list[Column]) -> Column:
        """Combine `inputs` into one column of this kind, called `name`. By default, reuse the first input's values.

        It is called on the result of `resolve`, with any subset of the rows, so it must treat each row independently.
        """
        first_input = inputs[0]
        return Column(
            name, self, first_input.values, first_input.value_type, first_input.dtype, origin=first_input.origin
        )

    def to_argument(self, categories: list[Any] | None) -> Any:
        """Return the `kinds=` entry that selects this kind, for a fitted feature with these `categories`, if any."""
        return self if fields(self) else self.name

    # Saving. Only a kind whose fields contain values from the frame needs these hooks.

    def get_stored_values(self) -> tuple[Any, ...]:
        """Return the frame's values that the fields contain, so that rare ones can be hashed in a saved file."""
        return ()

    def count_value_rows(self, column: Column, weights: Floats) -> Floats:
        """Return, for each of `get_stored_values`, the sum of the row `weights` where `column` contains it.

        The default is for a coded column without stored values, and returns one sum per category.
        """
        return count_codes(column.values, len(column.categories), weights)

    def with_value_counts(self, value_row_counts: Floats) -> Kind:
        """Return the kind to keep in a fit. `value_row_counts` is `count_value_rows`, summed over the fitted rows."""
        return self

    def with_stored_values(self, stored_values: list[Any]) -> Kind:
        """Return the kind to save. `stored_values` replaces `get_stored_values`, and has the rare ones hashed."""
        return self

    # Measuring

    def count_axes(self, column: Column) -> int:
        """Return the number of numeric axes of `column`, which may have no rows. 0 makes it a nominal feature."""
        return 1

    def compute_coordinates(self, column: Column) -> Floats:
        """Return the unscaled (axes, rows) coordinates of `column`, between which distances are measured.

        A missing value must be NaN on every axis. The result may be a view of `column.values`.
        """
        return column.values[None]

    def get_axis_name(self, column: Column, axis: int) -> Hashable:
        """Return the column name to report in a message about `axis`, an index into the axes of `column`."""
        return column.name

    def linearize_values(self, column: Column) -> Floats:
        """Return `column.values` as a (dimensions, rows) array on linear scales, with NaN for missing values.

        `sweep` draws its null reference samples along these dimensions. An unordered kind has none.
        """
        if self.is_mixture or not self.count_axes(column):
            return np.empty((0, len(column.values)))
        return np.where(column.get_valid_mask(), np.atleast_2d(column.values.T), np.nan)

    # Summarizing

    def decode_means(self, column: Column, means: Floats) -> Column:
        """Return a column with one centroid per cluster, by inverting `compute_coordinates`.

        `means` is the (axes, clusters) array of mean coordinates, NaN for a cluster without values. `column` supplies
        the name and metadata. The result is the `centroids` argument of the next three hooks.
        """
        return column.with_values(means[0])

    def to_output_columns(self, centroids: Column) -> list[tuple[Hashable, Column | Array]]:
        """Return the (name, values) pairs that represent `centroids` in a result table; by default, one column."""
        return [(centroids.name, centroids)]

    def format_centroids(self, centroids: Column) -> list[str | None]:
        """Return each of `centroids` as text for `explain`, or None where it has no text form."""
        return [None] * len(centroids.values)

    def get_numeric_centroids(self, centroids: Column) -> Floats:
        """Return each of `centroids` as one float for `explain`, or NaN where it is not a single number."""
        return np.full(len(centroids.values), np.nan)

    def extract_monitored_series(self, column: Column) -> dict[str, Array]:
        """Return the (rows,) float or boolean arrays that the quality gate monitors; by default, one for each axis.

        The keys name the series in the gate's messages and saved baselines. An empty key stands for the column itself.
        """
        coordinates = self.compute_coordinates(column)
        return {f"axis {axis_number}": values for axis_number, values in enumerate(coordinates, 1)}


def make_infinite_value_error(column_name: Hashable) -> ColumnError:
    """Return the error for a column whose values or range are infinite, which makes distances undefined."""
    return ColumnError(
        f"Column {column_name!r} holds an infinite value, or its range overflows a float. "
        "Replace such values with nulls or finite numbers, or pass the column in exclude=.",
        column_name,
    )
