"""TOML as people type it on Windows and paste it from documents, and TOML for them to read."""

import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from geoocc.errors import GeooccError
from geoocc.files import decode_text

_DOUBLE, _SINGLE = "\u201c\u201d\u201e", "\u2018\u2019"
_TOKEN = re.compile(
    "|".join(
        [
            r'''(?P<kept>#.*|"""[\s\S]*?"""|\'\'\'[\s\S]*?\'\'\'|'[^'\n]*')''',
            r"""(?P<formula>(?i:occupancy|detection|colonisation|extinction) *= *"(?:[^"\\\n]|\\.)*")""",
            r'''"(?P<straight>(?:[^"\\\n]|\\.)*)"''',
            rf"""[{_DOUBLE}"](?P<curly>[^{_DOUBLE}"\n]*)[{_DOUBLE}"]""",
            rf"[{_SINGLE}](?P<single>[^{_SINGLE}\n]*)[{_SINGLE}]",
            r"(?P<flag>\b(?:True|TRUE|False|FALSE)\b(?= *(?:[,}#\n]|$)))",
            r"(?P<space>[\xa0\u200b\ufeff]|```\w*)",
        ]
    )
)
_MEANT_ESCAPES = re.compile(r'\\[\\"]|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}')


def read_toml(path: Path) -> dict[str, Any]:
    """The file's tables. Curly quotation marks count as straight ones, and a Windows path keeps its backslashes."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise GeooccError(
            f"Cannot read the project file {path}: {error.strerror or error}. Check the path, or write one with "
            "`geoocc init SURVEYS`."
        ) from None
    lines = re.split(r"\r\n|\r|\n", decode_text(data))
    try:
        return tomllib.loads(_TOKEN.sub(_as_meant, "\n".join(lines)))
    except RecursionError:
        raise GeooccError(f"{path} nests its lists or tables too deeply to be a project file.") from None
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = lines[int(place[1]) - 1] if place else next((one for one in reversed(lines) if one.strip()), "")
        shown = "".join(letter if letter.isprintable() else " " for letter in line.strip()[:120])
        raise GeooccError(f"{path} is not a valid project file: {error}.\n  {shown}\n{_remedy(str(error))}") from None


def _as_meant(token: re.Match[str]) -> str:
    kind = token.lastgroup or ""
    if kind in ("straight", "curly", "single"):
        # Any other backslash separates folders, even in "data\new.csv", where TOML would see a line break.
        literal = "\\" in _MEANT_ESCAPES.sub("", token[kind])
        return to_toml(token[kind]) if literal or kind == "single" else f'"{token[kind]}"'
    return {"flag": token[0].lower(), "space": " "}.get(kind, token[0])


def _remedy(error: str) -> str:
    if "overwrite" in error or "twice" in error:
        return "Each key and each [table] may appear only once. Remove one, or put # in front of it."
    return (
        'Each line is a [table] or key = value. Put text in quotation marks, as in path = "surveys.csv", write '
        "decimals with a point, and start notes with #."
    )


def to_toml(value: Any) -> str:
    """A value as TOML, on one line."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{to_key(key)} = {to_toml(one)}" for key, one in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(to_toml, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(letter if letter.isprintable() else f"\\U{ord(letter):08x}" for letter in escaped) + '"'


def to_key(name: str) -> str:
    """A name as a TOML key."""
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else to_toml(name)
