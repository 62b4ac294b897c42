"""A quick way to read the YAML that is also JSON, as programs write it."""

import json
from typing import Any

from catalog.yaml_files import MAX_DEPTH, MAX_VALUES


def mapping_in(text: str) -> dict[str, Any] | None:
    """The data that `parse_yaml` would give, without its line numbers.

    Returns None unless the text is a JSON object that YAML is sure to read the same way.
    """
    most_values = sum(map(text.count, ",[{")) + len(text) // 1000 + 1
    if not text.isascii() or "\\u" in text or most_values > MAX_VALUES:
        return None
    try:
        data = json.loads(
            text, parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=_mapping
        )
        return _with_truths_as_text(data, 0) if isinstance(data, dict) else None
    except (ValueError, RecursionError):
        return None


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs) or "<<" in mapping:
        raise ValueError("YAML refuses a repeated key, and merges what is under `<<`")
    return mapping


def _with_truths_as_text(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError("nested too deep")
    if isinstance(value, dict):
        return {key: _with_truths_as_text(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_truths_as_text(item, depth + 1) for item in value]
    return json.dumps(value) if isinstance(value, bool) else value
