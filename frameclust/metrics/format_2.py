"""Migrate the content of a fitted metric from format 2 to format 3."""

from frameclust.data.reading import migrate_cleaning
from frameclust.support.privacy import HIGH_CARDINALITY_THRESHOLD, MIN_DISCLOSURE_ROWS, contains_text
from frameclust.support.serialization import Content, restore_tuples


def migrate_fitted_metric(content: Content) -> Content:
    """Return format-2 `content` in format 3. Format-3 content, which the converters of old pickles pass, is kept."""
    return content | {"features": list(map(_migrate_column, content["features"]))}


def _migrate_column(content: Content) -> Content:
    """Convert the text cleaning to a reading, and mark the values to hash if the metric is saved again."""
    if "reading" in content:
        return content
    migrated = content | {"reading": migrate_cleaning(content["cleaning"])}
    stored_values = restore_tuples(content["kind"].get("tags") or content["levels"] or [])
    if len(stored_values) > HIGH_CARDINALITY_THRESHOLD and content.get("row_counts") is None:
        # Format 2 hashed only text, so any text that it left readable was frequent.
        migrated["row_counts"] = [MIN_DISCLOSURE_ROWS if contains_text(value) else 0 for value in stored_values]
    return migrated
