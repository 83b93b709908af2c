"""What the words of a column's name say about its content."""

import re
from collections.abc import Hashable
from enum import Enum, auto
from functools import lru_cache

from frameclust.support.text import split_words


class NameHint(Enum):
    """The content that a name suggests."""

    ROW_NUMBER = auto()
    KEY = auto()  # a primary or foreign key, or a postal code
    CLUSTERING = auto()
    YEAR = auto()


_PLACEHOLDER_NAME = re.compile(r"Unnamed: \d+|_duplicated_\d+|__UNNAMED__\d+|")  # readers' names for a blank header
_ROW_NUMBER_NAME = re.compile(r"index|idx|(?:index)?level0|row(?:names?|id|no|nr|num|number)")  # without separators
_KEY_WORDS = {"id", "uuid", "guid", "fk"}
# Without a separator, only the entity tells "userid" from "lipid".
_JOINED_KEY = re.compile(
    r"(?:user|customer|cust|client|member|account|owner|employee|emp|patient|subject|student|person|contact|product|"
    r"item|order|store|vendor|supplier|company|category|region|session|device|parent)id"
)
_POSTAL_WORDS = {"zip", "zipcode", "postal", "postcode", "postalcode", "plz", "pincode", "zcta", "fips"}
_POSTAL_SUFFIXES = {"code", "cd", "no", "number", "prefix"}

_METHOD_WORDS = {"kmeans", "kmedoids", "kmodes", "kprototypes", "dbscan", "hdbscan", "gmm"}
_CLUSTER_WORDS = {"cluster", "clusters", "clustering", "segment", "segments"}
_CLUSTER_SUFFIXES = {
    *_METHOD_WORDS,
    *_CLUSTER_WORDS,
    *("id", "label", "labels", "no", "nr", "num", "number", "idx", "index", "assignment", "pred", "predicted"),
    *("k", "km", "pam", "clara", "ward", "hc", "hclust", "hierarchical", "agglomerative", "spectral", "birch"),
    *("optics", "leiden", "louvain", "mixture", "genie", "gower", "auto", "new", "old", "final", "v"),
}
_QUANTITY_WORDS = {"n", "nb", "count", "total", "of", "per", "mean", "median", "avg", "size", "distance"}
_NUMBER_WORDS = {"no", "num", "number"}  # a quantity before a noun, but part of a key's name after it


def is_placeholder_name(name: Hashable) -> bool:
    """Return whether `name` is what a CSV or Excel reader calls a column whose header cell is blank."""
    return isinstance(name, str) and bool(_PLACEHOLDER_NAME.fullmatch(name.strip()))


@lru_cache(maxsize=4096)
def find_name_hints(name: Hashable) -> frozenset[NameHint]:
    """Return the hints in the words of `name`, in time linear in its length."""
    if not isinstance(name, str):
        return frozenset()
    words = split_words(name)
    is_present_by_hint = {
        NameHint.ROW_NUMBER: is_placeholder_name(name) or bool(_ROW_NUMBER_NAME.fullmatch("".join(words))),
        NameHint.KEY: _is_key_name(words),
        NameHint.CLUSTERING: _is_clustering_name(words),
        NameHint.YEAR: "year" in words or "yr" in words,
    }
    return frozenset(hint for hint, is_present in is_present_by_hint.items() if is_present)


def _is_key_name(words: list[str]) -> bool:
    """Return whether `words` name a key or a postal code, as in "owner_id", but not "n_id" or "zip_population"."""
    terms = [word for word in words if not word.isdecimal()]
    if not terms or not (_QUANTITY_WORDS | _NUMBER_WORDS).isdisjoint(terms[:-1]):
        return False
    if terms[-1] in _KEY_WORDS or _JOINED_KEY.fullmatch(terms[-1]) or (len(terms) > 1 and terms[-1] == "key"):
        return True
    if terms[0] in _KEY_WORDS and terms[-1] not in _QUANTITY_WORDS:
        return True
    if "by" in terms or "in" in terms:  # "sales_by_zip" is a quantity, although "created_by_id" is a key
        return False
    if terms[-2:] in (["post", "code"], ["pin", "code"]):
        return True
    has_suffix = len(terms) > 1 and terms[-1] in _POSTAL_SUFFIXES
    return terms[-2 if has_suffix else -1] in _POSTAL_WORDS


def _is_clustering_name(words: list[str]) -> bool:
    """Return whether `words` name cluster labels, as in "cluster_pam", but not "n_segments" or "cluster_size"."""
    if len(words) > 1 and words[0] == "km" and words[1].isdecimal():
        words = ["kmeans", *words[1:]]
    terms = " ".join(words).replace("k m", "km").split() if "k" in words else words  # "k_means" and "KMeans"
    for index, term in enumerate(terms):
        if term in _QUANTITY_WORDS | _NUMBER_WORDS | {"in", "to"}:
            return False
        if term in _METHOD_WORDS or term in _CLUSTER_WORDS:
            is_count = term == "segments" and index > 0  # as in "road_segments"
            return not is_count and all(word in _CLUSTER_SUFFIXES or word.isdecimal() for word in terms[index + 1 :])
    return False
