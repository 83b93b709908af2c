"""The saved format of one group of a baseline. Every key in this module is fixed by users' files."""

import zlib
from base64 import b64decode, b64encode
from itertools import groupby
from typing import Any

import numpy as np

from frameclust.gate.baseline import GroupBaseline, Silhouette
from frameclust.gate.findings import Segment
from frameclust.gate.history import History, StatisticKey
from frameclust.gate.reference import KnownValues, LabelModel, LabelScores, Reference
from frameclust.gate.series import SeriesKey
from frameclust.support.serialization import Content, restore_tuples
from frameclust.support.typing import Array


def serialize_group(key: Any, group: GroupBaseline) -> Content:
    """Return the content of `group`, whose group key is `key`."""
    reference = group.reference
    families = groupby(reference.history.keys, lambda statistic_key: statistic_key[:2])
    return {
        "key": key,
        "silhouette": group.silhouette and list(group.silhouette),
        "batch_count": reference.batch_count,
        "profile_count": reference.history.profile_count,
        "statistics": [
            [list(series), name, [_serialize_member(item.member) for item in keys]] for (series, name), keys in families
        ],
        "measurements": pack_array(reference.history.measurements, "<f8"),
        "timestamps": sorted(map(list, reference.time_keys), key=str),
        "known_values": [
            [list(series), _serialize_known_values(item)] for series, item in reference.known_values.items()
        ],
        "content_hashes": [f"{content_hash:016x}" for content_hash in reference.content_hashes],
        "label_model": reference.label_model and _serialize_label_model(reference.label_model),
    }


def deserialize_group(content: Content) -> GroupBaseline:
    """Return the group that `content` describes."""
    keys = [
        StatisticKey(_deserialize_series_key(series), name, _deserialize_member(member))
        for series, name, members in content["statistics"]
        for member in members
    ]
    measurements = unpack_array(content["measurements"], "<f8").reshape(3, content["profile_count"], len(keys))
    reference = Reference(
        history=History(keys, measurements),
        batch_count=content["batch_count"],
        time_keys=frozenset(map(_deserialize_series_key, content["timestamps"])),
        known_values={
            _deserialize_series_key(series): _deserialize_known_values(item) for series, item in content["known_values"]
        },
        content_hashes=tuple(int(text, 16) for text in content["content_hashes"]),
        label_model=content["label_model"] and _deserialize_label_model(content["label_model"]),
    )
    return GroupBaseline(reference, content["silhouette"] and Silhouette(*content["silhouette"]))


def pack_array(array: Array, dtype: str) -> str:
    """Compress the elements of `array` to Base64 text. Storing each byte position contiguously compresses best."""
    elements = np.ascontiguousarray(array, dtype).reshape(-1, 1)
    return b64encode(zlib.compress(elements.view(np.uint8).T.tobytes())).decode()


def unpack_array(text: str, dtype: str) -> Array:
    """Return the elements that `pack_array` compressed to `text`, as a flat array."""
    byte_planes = np.frombuffer(zlib.decompress(b64decode(text)), np.uint8).reshape(np.dtype(dtype).itemsize, -1)
    return np.frombuffer(byte_planes.T.tobytes(), dtype)


def _deserialize_series_key(content: Any) -> SeriesKey:
    return SeriesKey(*restore_tuples(content))


def _serialize_member(member: Any) -> Any:
    if isinstance(member, Segment):
        return {"segment": list(member)}
    return {"series": list(member)} if isinstance(member, SeriesKey) else member


def _deserialize_member(content: Any) -> Any:
    if not isinstance(content, dict):
        return restore_tuples(content)
    if "segment" in content:
        return Segment(*restore_tuples(content["segment"]))
    return _deserialize_series_key(content["series"])


def _serialize_known_values(known_values: KnownValues) -> Content:
    return {
        "digest_steps": pack_array(np.diff(known_values.digests, prepend=0), "<u4"),
        "ages": pack_array(known_values.ages, "<u2"),
        "max_digest": known_values.max_digest,
        "legacy_salt": known_values.legacy_salt,
        "legacy_digests": sorted(known_values.legacy_digests),
    }


def _deserialize_known_values(content: Content) -> KnownValues:
    return KnownValues(
        digests=unpack_array(content["digest_steps"], "<u4").cumsum(dtype=np.uint32),
        ages=unpack_array(content["ages"], "<u2"),
        max_digest=content["max_digest"],
        legacy_salt=content["legacy_salt"],
        legacy_digests=frozenset(content["legacy_digests"]),
    )


def _serialize_label_model(model: LabelModel) -> Content:
    features = [
        {
            "series": list(series),
            "edges": scores.edges,
            "digests": scores.digests,
            "scores": scores.scores,
            "class_factors": scores.class_factors,
        }
        for series, scores in model.features.items()
    ]
    return {"class_digests": model.class_digests, "features": features}


def _deserialize_label_model(content: Content) -> LabelModel:
    features = {
        _deserialize_series_key(feature["series"]): LabelScores(
            edges=None if feature["edges"] is None else np.array(feature["edges"], float),
            digests=None if feature["digests"] is None else np.array(feature["digests"], np.uint32),
            scores=np.array(feature["scores"], float),
            class_factors=np.array(feature["class_factors"], float),
        )
        for feature in content["features"]
    }
    return LabelModel(np.array(content["class_digests"], np.uint32), features)
