"""`SpillFile`: temporary storage on disk, for data that must be regrouped but does not fit in memory."""

import os
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Self


class SpillFile:
    """Lists of objects, by bucket number, in an anonymous temporary file. Use it on one thread, in a `with` block."""

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile()
        self._offsets_by_bucket: dict[int, list[int]] = defaultdict(list)
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def append_item(self, bucket: int, item: Any) -> None:
        """Write `item` as the last one of `bucket`."""
        self._offsets_by_bucket[bucket].append(self._file.seek(0, os.SEEK_END))
        pickle.dump(item, self._file)
        self._file.flush()  # so that a full disk raises an error here

    def read_items(self, bucket: int) -> Iterator[Any]:
        """Yield the items of `bucket` in order."""
        for offset in self._offsets_by_bucket[bucket]:
            self._file.seek(offset)
            yield pickle.load(self._file)
