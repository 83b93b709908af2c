"""Dates, datetimes and times of day as text."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from frameclust.frames.formats.patterns import SAMPLE_SIZE, is_match_for_all, match_pattern, sample_texts
from frameclust.frames.text_bytes import MaskedTexts
from frameclust.support.typing import Array, Bools

_ISO_TYPES = [pa.date32(), *(pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns"))]

_DATE_FORMATS = [
    *("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d/%m/%y", "%m/%d/%y"),
    *("%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d"),
    *("%d.%m.%Y", "%Y.%m.%d", "%d.%m.%y"),  # no locale writes the month first with periods
    *("%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%d/%b/%Y", "%b %d, %Y", "%b %d %Y"),
    *("%Y-%b-%d", "%Y-%m", "%m/%Y", "%b %Y"),
]
_TIME_FORMATS = ["%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M%p", "%I:%M:%S%p"]

_FIRST_YEAR_OF_CENTURY_WINDOW = 1950  # two-digit years stand for 1950 to 2049

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = (
    r"\d{4}[-/]\d\d?(?:[-/]\d\d?)?|\d{4}\.\d\d\.\d\d|\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d{4}|"
    rf"\d\d\.\d\d\.\d\d|\d\d?{_MONTH}\d{{4}}|(?:{_DAY}[-/ ])?{_MONTH}[-/ ](?:{_DAY},? )?\d\d(?:\d\d)?|"
    rf"\d{{4}}-{_MONTH}-\d\d|\d\d/(?:19|20)\d\d|"
    r"\d{4}年\d\d?月\d\d?日"
)
_SPACE = "[ \N{NARROW NO-BREAK SPACE}]"
_CLOCK_TIME = rf"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:{_SPACE}?[ap]m)?"
_UTC_OFFSET = r"z|utc|gmt|(?:utc|gmt)?[-+]\d\d?(?::?\d\d)?"
_TIME = rf"{_CLOCK_TIME}\s?(?:{_UTC_OFFSET}|[a-z]{{2,3}}t)?"  # also "CST", which is detected but has no one offset
_TIME_SEPARATOR = r"(?:,? (?:at )?|[t:])"
_CTIME = rf"({_MONTH}) +(\d\d?) ({_TIME}) (\d{{4}})"  # the year is last, as in "Mar 31 09:30:00 2024"
DATE_PATTERN = rf"(?i:(?:{_WEEKDAY})?(?:(?:{_DATE})(?:{_TIME_SEPARATOR}{_TIME})?|{_CTIME})|{_TIME})"

# Substitutions that reduce the variants of a date to one of `_DATE_FORMATS`, followed by the time. They keep
# the order of the digits, so they apply to masks.
_DATE_SUBSTITUTIONS = {
    f"^{_WEEKDAY}": "",
    r"(\d)(?:st|nd|rd|th)\b": r"\1",
    r"\b(sep)t\b\.?|([a-z])\.": r"\1\2",
    r"年(\d+)月(\d+)日": r"-\1-\2",
}


def parse_dates(texts: Any, date_format: str | None) -> Any:
    """Return `texts` as an Arrow array of dates or timestamps, with null where a text does not fit.

    A text fits if it is in ISO 8601, or in `date_format` with an optional time of day. If one text has a UTC offset,
    all need one.
    """
    if date_format is None and (iso_values := _cast_iso(texts)) is not None:
        return iso_values
    return _parse_date_parts(_split_dates(texts), date_format)


def _split_dates(texts: Any) -> Any:
    """Return `texts` as an Arrow struct array of the texts "date", "time" and "offset". An absent part is empty."""
    masked = MaskedTexts(texts)
    masks = masked.masks
    if match_pattern(masks, rf"(?i).*(?:{_MONTH}|{_WEEKDAY}|日).*").any():
        if pc.match_substring_regex(masks, f"(?i){_CTIME}").true_count:
            masked = MaskedTexts(pc.replace_substring_regex(texts, f"(?i){_CTIME}", r"\1 \2 \4 \3"))
            masks = masked.masks
        for pattern, replacement in _DATE_SUBSTITUTIONS.items():
            masks = pc.replace_substring_regex(masks, f"(?i){pattern}", replacement)
    time_pattern = rf"{_TIME_SEPARATOR}(?P<time>{_CLOCK_TIME})\s?(?P<offset>{_UTC_OFFSET})?"
    mask_parts = pc.extract_regex(masks, rf"(?i)^(?P<date>.*?)(?:{time_pattern})?$")
    # No part contains a line break, so one can delimit them while the digits are restored.
    joined_masks = pc.binary_join_element_wise(*mask_parts.flatten(), pa.scalar("\n", masks.type))
    lines = pc.split_pattern(masked.restore_digits(joined_masks), "\n")
    return pa.StructArray.from_arrays([pc.list_element(lines, index) for index in range(3)], mask_parts.type.names)


def _parse_date_parts(parts: Any, date_format: str | None) -> Any:
    """Return the result of `parse_dates` for `parts`, a result of `_split_dates`."""
    date_texts, time_texts, offset_texts = parts.flatten()
    date_formats = [date_format, date_format.replace("%b", "%B")] if date_format else []  # "Jun" or "June"
    dates = _parse_with_formats(date_texts, dict.fromkeys([*date_formats, "%Y-%m-%d"]))
    has_time = _is_present(time_texts)
    if not has_time.any():
        return pa.array(dates).cast(pa.date32())
    datetimes = np.where(has_time, dates + _parse_time_offsets(time_texts), dates)
    if not _is_present(offset_texts).any():
        return pa.array(datetimes)
    return pa.array(datetimes - _parse_utc_offsets(offset_texts), pa.timestamp("us", "UTC"))


def _is_present(texts: Any) -> Bools:
    return np.asarray(pc.binary_length(texts).fill_null(0).to_numpy() > 0)


def _parse_utc_offsets(texts: Any) -> Array:
    """Return each of `texts`, such as "GMT", "+1" or "-05:30", as a NumPy duration, or NaT if it is empty."""
    signed_texts = pc.replace_substring_regex(texts, r"(?i)^(?:z|utc|gmt)$", "+0")
    parts = pc.extract_regex(signed_texts, r"(?P<sign>[-+])(?P<hours>\d\d??):?(?P<minutes>\d\d)?$")
    signs, hours, minutes = parts.flatten()
    clock_times = pc.binary_join_element_wise(hours, pc.utf8_lpad(minutes, 2, "0"), pa.scalar(":", hours.type))
    return np.asarray(_parse_time_offsets(clock_times) * np.where(match_pattern(signs, "-"), -1, 1))


def parse_times(texts: Any) -> Any:
    """Return `texts` as an Arrow array of times of day, with null where a text is not one."""
    return pa.array(_parse_time_offsets(texts)).cast(pa.int64()).cast(pa.time64("us"))


def _cast_iso(texts: Any) -> Any:
    """Return `texts` as the first of `_ISO_TYPES` that all of them fit, or None."""
    if pc.any(pc.ends_with(texts, "UTC")).as_py():
        texts = pc.replace_substring(texts, " UTC", "Z")
    for arrow_type in _ISO_TYPES:
        with suppress(pa.ArrowInvalid):
            texts[:SAMPLE_SIZE].cast(arrow_type)
            return texts.cast(arrow_type)
    return None


def _parse_time_offsets(texts: Any) -> Array:
    """Return the time from midnight of each of `texts`, or NaT."""
    encoded = pc.dictionary_encode(texts.fill_null(""))
    compact_texts = pc.replace_substring(pc.replace_substring_regex(encoded.dictionary, _SPACE, ""), ",", ".")
    times = _parse_with_formats(compact_texts, _TIME_FORMATS)
    return np.asarray((times - times.astype("datetime64[D]"))[encoded.indices.to_numpy()])


def _parse_with_formats(texts: Any, formats: Iterable[str]) -> Array:
    """Return each of `texts` as a NumPy datetime, by the first of `formats` that it fits, or NaT."""
    encoded = pc.dictionary_encode(texts.fill_null(""))
    distinct_texts = encoded.dictionary.to_numpy(zero_copy_only=False)
    datetimes = np.full(len(distinct_texts), np.datetime64("NaT", "us"))
    has_digits = match_pattern(encoded.dictionary, r".*\d.*")  # pandas accepts "now" and "today" in any format
    for text_format in formats:
        is_pending = np.isnat(datetimes) & has_digits
        if is_pending.any():
            # Arrow's `strptime` would read 31 April as 1 May.
            parsed = pd.to_datetime(distinct_texts[is_pending], format=text_format, errors="coerce")
            if "%y" in text_format:
                parsed = parsed.where(
                    parsed.year < _FIRST_YEAR_OF_CENTURY_WINDOW + 100, parsed - pd.DateOffset(years=100)
                )
            datetimes[is_pending] = parsed
    return np.asarray(datetimes[encoded.indices.to_numpy()])


def find_date_formats(texts: Any) -> dict[str | None, Any]:
    """Return the values that `texts` stand for, in each format that fits them all. None is ISO 8601, or times."""
    if not is_match_for_all(sample_texts(texts), DATE_PATTERN):
        return {}
    if (iso_values := _cast_iso(texts)) is not None:
        return {None: iso_values}
    if not is_match_for_all(texts, DATE_PATTERN):
        return {}
    if is_match_for_all(texts, f"(?i:{_TIME})"):
        times = parse_times(texts)
        return {} if times.null_count else {None: times}

    parts = _split_dates(texts)
    iso_values = _parse_date_parts(parts, None)  # also accepts months, days and hours of one digit
    if not iso_values.null_count:
        return {None: iso_values}
    first_parts = parts.filter(iso_values.is_null())[:1]
    separators = _get_separators(first_parts.field("date")[0].as_py() or "")
    values_by_format = {
        date_format: _parse_date_parts(parts, date_format)
        for date_format in _DATE_FORMATS
        if _get_separators(date_format) == separators and not _parse_date_parts(first_parts, date_format).null_count
    }
    return {date_format: values for date_format, values in values_by_format.items() if not values.null_count}


def _get_separators(date_or_format: str) -> list[str]:
    """Return the punctuation of a date or of its format. Comparing it is much faster than trying the format."""
    return [character for character in date_or_format if character in "/-.,"]


def has_ambiguous_century(date_format: str | None, values: Any) -> bool:
    """Return whether `values` have two-digit years in `date_format`, which another century would bring closer."""
    if "%y" not in (date_format or ""):
        return False
    years = np.unique(pc.year(values).to_numpy())
    year_steps = np.diff(years, append=years[0] + 100)
    return bool(year_steps[-1] < year_steps.max())
