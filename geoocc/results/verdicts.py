"""A check's verdict, as it is recorded."""

from typing import Any

Check = dict[str, Any]


def verdict(name: str, passed: Any, message: str, advice: str) -> Check:
    return {"name": name, "passed": bool(passed), "message": message, "advice": "" if passed else advice}
