"""`MaskedTexts` applies a transformation of the distinct masks to the texts themselves."""

import pyarrow as pa
import pyarrow.compute as pc
from hypothesis import given, settings
from hypothesis import strategies as st

from frameclust.frames.text_bytes import MaskedTexts


def test_masks_keep_only_the_zeros_that_start_a_run_of_digits():
    masked = MaskedTexts(pa.array(["$1,204.05", "$3,900.01", "007", "10", "0", None]))
    assert masked.masks.to_pylist() == ["$9,999.09", "099", "99", "0", ""]
    assert masked.mask_indices.tolist() == [0, 0, 1, 2, 3, 4]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.text("0019,€x", max_size=6), max_size=8))
def test_restored_digits_equal_a_transformation_of_each_text(texts):
    masked = MaskedTexts(pa.array(["skipped 1", *texts])[1:])
    new_masks = pc.if_else(pc.match_substring(masked.masks, "x"), None, pc.replace_substring(masked.masks, ",", ""))
    expected = [None if "x" in text else text.replace(",", "") for text in texts]
    assert masked.restore_digits(new_masks).to_pylist() == expected
