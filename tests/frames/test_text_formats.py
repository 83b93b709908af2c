"""Text is read as numbers, dates, lists or ranks if exactly one format fits, and rejected if several do."""

import json

import numpy as np
import pandas as pd
import pytest

import frameclust as fc
from tests.frames.reading_helpers import ROWS, assert_same_distances, get_schema_row, make_frame
from tests.frames_for_tests import assert_close, to_column_dict

AMOUNTS = (ROWS - 9) * 1014.25
DAYS = pd.date_range("2024-03-01", periods=48)


def swap_marks(text):
    return text.translate(str.maketrans(",.", ".,"))


def compute_raw_distances(frame):
    return frame.clust.distances(columns="c", metric="euclidean")


@pytest.mark.parametrize(
    "values",
    [
        ROWS % 11 / 4,
        ROWS % 11 - 3,
        ROWS % 2 + 1,
        (ROWS % 11 + 1) * 1e-9,
        ROWS % 3 > 0,
        DAYS,
        DAYS + pd.Timedelta(minutes=90),
        DAYS.tz_localize("Europe/Oslo"),
    ],
)
@pytest.mark.parametrize("token", [" ", "NA", "None", "#DIV/0!", "\x1a"])
def test_plain_values_are_parsed_around_null_tokens(library, values, token):
    texts = pd.Series(values).astype(str)
    assert_same_distances(library(make_frame(texts, {7: token, 8: f" {texts[8]} "})), make_frame(values, {7: None}))


@pytest.mark.parametrize(
    "format_amount",
    [
        "{:,.2f}".format,
        "${:,.2f}".format,
        "USD {:.2f}".format,
        "{:.2f}%".format,
        "{:.2f} kg".format,
        lambda amount: swap_marks(f"{amount:.2f}"),
        lambda amount: swap_marks(f"{amount:,.2f} €"),
        lambda amount: f"{amount:,.2f}".replace(",", "\N{NARROW NO-BREAK SPACE}").replace(".", ","),
        lambda amount: f"{amount:,.2f}".replace(",", "'"),
        lambda amount: f"{amount:.2f}".replace("-", "\N{MINUS SIGN}"),
        lambda amount: f"(${-amount:,.2f})" if amount < 0 else f"${amount:,.2f}",
        lambda amount: f"{-amount:.2f}-" if amount < 0 else f"{amount:.2f}",
        lambda amount: f"({-amount:,.2f}) €" if amount < 0 else f"{amount:,.2f} €",
        lambda amount: f" $  {amount:,.2f} " if amount else " $ -  ",
        lambda amount: f"{amount:.2f} days" if amount > 0 else f"{amount:.2f} day",
        "₱{:,.2f}".format,
        "MXN {:,.2f}".format,
        lambda amount: f"{amount:.2f}".replace("3", "\N{FULLWIDTH DIGIT THREE}"),
    ],
)
def test_formatted_numbers_keep_their_values(library, format_amount):
    frame = library(make_frame(map(format_amount, AMOUNTS)))
    assert_close(compute_raw_distances(frame), np.abs(AMOUNTS[:, None] - AMOUNTS))


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["$1,234", "$950"], [1234, 950]),
        (["12,34,567", "1,000"], [1234567, 1000]),
        (["1.234.567", "1.000"], [1234567, 1000]),
    ],
)
def test_one_value_decides_the_decimal_mark(texts, numbers):
    assert compute_raw_distances(make_frame(texts))[0, 1] == pytest.approx(abs(numbers[0] - numbers[1]))


@pytest.mark.parametrize(
    "date_format",
    ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d/%m/%y", "%d-%b-%Y", "%B %d, %Y", "%m/%d/%Y %I:%M %p"],
)
def test_formatted_dates_keep_their_values(library, date_format):
    dates = DAYS + pd.to_timedelta(ROWS * 25 * ("%M" in date_format), "min")
    frame = library(make_frame(dates.strftime(date_format)))
    assert_close(compute_raw_distances(frame), compute_raw_distances(make_frame(dates)))


@pytest.mark.parametrize(
    ("texts", "timestamps"),
    [
        (["31/Mar/2024:09:30:00 +0530", "01/Apr/2024:09:30:00 -0100"], ["2024-03-31T04:00Z", "2024-04-01T10:30Z"]),
        (["2024/03/31 9:30:00 PM GMT+1", "2024/04/01 9:30:00 AM UTC"], ["2024-03-31T20:30Z", "2024-04-01T09:30Z"]),
        (["Sun Mar 31 09:30:00 2024", "Mon Apr  1 10:00:00 2024"], ["2024-03-31 09:30", "2024-04-01 10:00"]),
        (["2024-03-31 09:30:00,250", "2024-03-31 09:31:00,000"], ["2024-03-31 09:30:00.25", "2024-03-31 09:31"]),
        (["Sunday, March 31st, 2024", "Sept. 2nd, 2024"], ["2024-03-31", "2024-09-02"]),
        (["2024年3月31日", "2024年12月1日"], ["2024-03-31", "2024-12-01"]),
        (["03/2024", "11/2023"], ["2024-03-01", "2023-11-01"]),
        (["25/11/63", "25/11/02"], ["1963-11-25", "2002-11-25"]),
    ],
)
def test_date_variants_keep_their_timestamps(library, texts, timestamps):
    frame = library(make_frame(texts))
    metric = frame.clust.fit(columns="c", metric="euclidean")
    expected = make_frame(map(pd.Timestamp, timestamps))
    assert_close(frame.clust.distances(expected, metric=metric), compute_raw_distances(expected))


def test_month_that_has_no_abbreviation_fixes_no_format():
    metric = make_frame(["5 May 2024", "6 May 2024"]).clust.fit(columns="c", metric="euclidean")
    assert make_frame(["1 Jun 2024", "2 June 2024"]).clust.distances(metric=metric)[0, 1] == 86_400


def test_times_of_day_are_cyclic(library):
    times = pd.date_range("2024-01-01", periods=48, freq="30min")
    assert_same_distances(library(make_frame(times.strftime("%H:%M"))), make_frame(times.time))


@pytest.mark.parametrize(
    ("values", "reason", "message"),
    [
        (make_frame(["1,234", "5,678"]), "ambiguous_numbers", "'1,234', which may be 1234 or 1.234"),
        (make_frame(["$5", "€6", "€7"]), "ambiguous_numbers", "no single format"),
        (make_frame(["45%", "0.5", "7%"]), "ambiguous_numbers", "no single format"),
        (make_frame(["1,5", "2.5"]), "ambiguous_numbers", "no single format"),
        (make_frame([f"1.{row}" for row in ROWS]), "ambiguous_numbers", "'1.1', which would merge with '1.10'"),
        (make_frame(["03/04/2024", "05/04/2024"]), "ambiguous_dates", "2024-04-03 or 2024-03-04"),
        (make_frame(["25/11/43", "25/11/75"]), "ambiguous_dates", "either century"),
        (make_frame((ROWS % 3).astype(str), {7: "about 2"}), "mixed_values", "beside 'about 2'"),
        (make_frame((ROWS / 2).astype(str), {0: "heavy"}), "mixed_values", "beside 'heavy'"),
        (make_frame(DAYS.astype(str), {7: "45668"}), "mixed_values", "beside '45668'"),
    ],
)
def test_ambiguous_column_is_rejected(library, values, reason, message):
    frame = library(values)
    for options in ({}, {"columns": ["x", "c"]}):
        with pytest.raises(fc.FrameclustError, match=f"'c' .*{message}.*exclude=.*kinds="):
            frame.clust.fit(**options)
    assert get_schema_row(frame)["reason"] == reason
    assert frame.clust.fit(kinds={"c": "nominal"}).columns == ["x", "c", "k"]


def test_one_error_lists_every_ambiguous_column(library):
    frame = make_frame(["1,234", "5,678"]).assign(day=["03/04/2024", "05/04/2024"] * 24, size="XL")
    with pytest.raises(fc.FrameclustError, match=r"(?s)3 columns.*'c'.*'1,234'.*'day'.*'03/04/2024'.*'size'.*'XL'"):
        library(frame).clust.fit(kinds={"size": ["S", "M"]})


@pytest.mark.parametrize(
    "values",
    [
        ["10", "200", "3000"],
        ["01234", "94107", ""],
        ["10001", "94107", ""],
        ["007", "12", "N/A"],
        ["3.1", "3.10", "3.9"],
        [str(10**20), str(10**20 + 1), "?"],
        [*map(str, range(1, 23)), "X", "Y"],
        [*map(str, range(1, 24)), "1A"],
        [*map(str, range(98101, 98124)), "98109-3818"],
        [*"468" * 7, "4", "6", "rotary"],
        ["36 months", "60 months"],
        ["1st", "2nd", "3rd", "4th", "5th", "6th"],
        ["1.2.10", "1.3.11", "2.1.12"],
        ["2-1", "1-2", "1-3"],
        ["1-2 years", "6-12 km"],
        ["1 - Retail", "2 - Wholesale", "3 - Online"],
        ["1 - Never", "2 - Always", "3 - Rarely"],
        ["+1", "+44", "+49"],
        ["601 234 567", "722 111 222"],
        ["114 55", "411 03"],
        ["Paris;France", "Paris;Texas", "Lyon;France", "Lyon;Texas"],
        ["Agree", "Disagree", "Don't know"],
        ["Paris, France", "Paris, Texas", "Lyon, France", "Lyon, Texas", "Nice, France", "Nice, Texas"],
        ["Yes", "Yes, often", "Yes, rarely", "No"],
        ["a;b;c", "b;a;c", "c;a;b"],
    ],
)
def test_codes_and_categories_stay_nominal_and_distinct(library, values):
    row = get_schema_row(library(make_frame(values)))
    assert (row["kind"], row["used"], row["distinct"]) == ("nominal", True, len(set(values) - {"", "N/A", "?"}))


def test_plain_digits_are_numbers_if_declared_or_after_many_nulls(library):
    frame = library(make_frame(["00000", "00010", "00020"]))
    assert frame.clust.distances(columns="c", kinds={"c": "continuous"}, metric="l1")[0, :3].tolist() == [0, 10, 20]
    for texts, kind in ((["5", "40"], "continuous"), (["50", "40"], "nominal")):
        assert get_schema_row(library(pd.DataFrame({"c": [None] * 100 + texts * 5})))["kind"] == kind


def test_digits_that_may_be_measurements_are_reported(library):
    with pytest.warns(fc.FrameclustWarning, match="'c'.*plain digits"):
        library(make_frame(["5", "40"]).astype(str)).clust.fit()
    with pytest.warns(fc.FrameclustWarning, match="'c'.*'X' among numbers"):
        library(make_frame((ROWS % 40).astype(str), {7: "X"})).clust.fit()


@pytest.mark.parametrize(
    "levels",
    [
        ["Strongly disagree", "Disagree", "Neither agree nor disagree", "Agree", "Strongly Agree"],
        ["Never", "Rarely", "Sometimes", "Often", "Always"],
        ["Very dissatisfied", "Somewhat dissatisfied", "Somewhat satisfied", "Very satisfied"],
        ["Not at all important", "Slightly important", "Moderately important", "Important", "Extremely important"],
        ["very_unlikely", "unlikely", "neutral", "likely"],
        ["Under 18", "18-24", "25 to 64", "65+"],
        ["Less than $10,000", "$10,000 - $99,999", "$100k or more"],
        ["0", "1", "2", "3-9", "10+"],
        ["(-0.001, 5.125]", "(5.125, 10.0]", "(10.0, inf]"],
        ["None", "Less than 6 months", "6-12 months", "1-2 years"],
        ["0-999 €", "1.000-1.999 €", "2.000 € or more"],
        ["$10-20k", "$20k to under $1M", "$1M+"],
        ["Between 1 and 5 hours per week", "More than 5 hours per week"],
        ["Never", "Less than once a month", "A few times per month", "Weekly", "Every day"],
        ["Definitely not", "Might or might not", "Probably yes"],
        ["Strongly-disagree", "Agree", "StronglyAgree"],
        ["Very likely (1)", "Likely (2)", "Unlikely (3)"],
        ["0 - Not at all likely", "2", "9", "10 - Extremely likely"],
    ],
)
def test_scales_and_ranges_are_ordinal(library, levels):
    assert library(make_frame(levels[::-1], {7: f"{levels[0].upper()} "})).clust.fit().kinds["c"] == levels


@pytest.mark.parametrize(
    ("levels", "non_answer"),
    [
        (["Disagree", "Neutral", "Agree"], "Don't know/Refused"),
        (["18-24", "25-64", "65+"], "Prefer not to say"),
        (["1 = Never", "2 = Rarely", "3 = Often"], "9 = Not applicable"),
    ],
)
def test_non_answer_beside_a_scale_is_missing(library, levels, non_answer):
    frame = library(make_frame([*levels, non_answer]))
    assert_same_distances(frame, make_frame([*levels, None]), kinds={"c": levels})
    assert non_answer in get_schema_row(frame)["note"]
    assert get_schema_row(frame, metric="hamming")["missing"] == 0


def test_frequent_word_among_few_numbers_is_a_category(library):
    numbers = [str(number / 2) for number in range(12)]
    with pytest.warns(fc.FrameclustWarning, match="'c'.*'some' among numbers"):
        assert library(make_frame([*numbers, "some", "some"])).clust.fit().kinds["c"] == "nominal"
    assert get_schema_row(library(make_frame([*numbers, "unknown", "unknown"])))["reason"] == "mixed_values"


def test_unordered_lists_of_one_length_are_sets(library):
    pairs = [["Bus", "Train"], ["Bus", "Car"], ["Car", "Train"]]
    assert_same_distances(library(make_frame(map(";".join, pairs))), make_frame(pairs))


TAG_LISTS = [["Bus", "Train", "Bike"], ["Bus", "Train"], ["Car"], ["Bike", "Car"], ["Train"], ["Bus", "Car"]]


@pytest.mark.parametrize("format_list", [";".join, " | ".join, ", ".join, json.dumps, str])
def test_lists_of_tags_are_sets(library, format_list):
    frame = library(make_frame(map(format_list, TAG_LISTS), {7: "N/A"}))
    assert_same_distances(frame, make_frame(TAG_LISTS, {7: None}))
    assert_same_distances(frame, frame, kinds={"c": "set"})
    assert to_column_dict(frame.clust.schema(metric="gower"))["kind"][1] == "nominal"


def test_spellings_of_a_tag_are_merged(library):
    assert_same_distances(library(make_frame(map(";".join, TAG_LISTS), {1: "train; BUS"})), make_frame(TAG_LISTS))


@pytest.mark.parametrize("format_vector", [json.dumps, lambda vector: str(np.array(vector))])
def test_lists_of_numbers_are_vectors(library, format_vector):
    vectors = np.random.default_rng(0).normal(size=(48, 3)).round(4).tolist()
    assert_same_distances(library(make_frame(map(format_vector, vectors), {7: None})), make_frame(vectors, {7: None}))
