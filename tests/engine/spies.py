"""Record the calls of an engine function, to test which algorithm runs."""

from typing import Any, NamedTuple


class RecordedCall(NamedTuple):
    arguments: tuple
    result: Any


def record_calls(monkeypatch, owner, function_name):
    """Wrap the function `function_name` of the module or class `owner`, and return the list of its completed calls."""
    original_function = getattr(owner, function_name)
    calls = []

    def call_and_record(*arguments):
        result = original_function(*arguments)
        calls.append(RecordedCall(arguments, result))
        return result

    monkeypatch.setattr(owner, function_name, call_and_record)
    return calls
