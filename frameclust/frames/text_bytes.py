"""Operations on the UTF-8 bytes of Arrow string arrays, which are much faster than capturing regular expressions."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from frameclust.support.typing import Array, Bools, Ints

_ZERO = np.uint8(ord("0"))
_PLACEHOLDER = np.uint8(ord("9"))


def get_text_buffers(texts: Any) -> tuple[Array, Ints]:
    """Return the UTF-8 bytes of the Arrow `large_string` array `texts`, and the offset of each text in them."""
    _, offset_buffer, byte_buffer = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    return np.frombuffer(byte_buffer or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def _build_texts(text_bytes: Array, offsets: Ints) -> Any:
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(text_bytes))


def _find_variable_digits(text_bytes: Array, offsets: Ints) -> Bools:
    """Return a mask of the digits in `text_bytes`, except each 0 that starts a run of digits."""
    is_digit = text_bytes - _ZERO < 10  # smaller bytes wrap around
    follows_digit = np.append(False, is_digit)
    follows_digit[offsets] = False
    return is_digit & ((text_bytes != _ZERO) | follows_digit[:-1])


class MaskedTexts:
    """The distinct `masks` of `texts`, in which every digit is 9, except a 0 that starts a run of digits.

    "$1,204.05" has the mask "$9,999.09". A column has few masks, so a regular expression that distinguishes no other
    digits needs to run only on those. A null has the empty mask.
    """

    def __init__(self, texts: Any) -> None:
        self.texts = texts.cast(pa.large_string()).fill_null("")
        text_bytes, offsets = get_text_buffers(self.texts)
        masked_bytes = text_bytes + _find_variable_digits(text_bytes, offsets) * (_PLACEHOLDER - text_bytes)
        encoded = pc.dictionary_encode(_build_texts(masked_bytes, offsets))
        self.masks = encoded.dictionary
        self.mask_indices = encoded.indices.to_numpy()

    def restore_digits(self, new_masks: Any) -> Any:
        """Return each text's entry of `new_masks`, with its own digits in place of the nines.

        An entry must be null, or have all the nines of its mask and no other.
        """
        new_texts = new_masks.cast(pa.large_string()).take(self.mask_indices)
        is_valid = new_texts.is_valid()
        text_bytes, offsets = get_text_buffers(self.texts.filter(is_valid))
        digits = text_bytes[_find_variable_digits(text_bytes, offsets)]
        new_bytes, new_offsets = get_text_buffers(new_texts.fill_null(""))
        new_bytes = new_bytes.copy()
        new_bytes[new_bytes == _PLACEHOLDER] = digits
        return pc.if_else(is_valid, _build_texts(new_bytes, new_offsets), None)
