"""Plain names for the maps of fields, regional effects and slopes that the formula leaves unnamed."""

import re

from geoocc.model.expressions import variables
from geoocc.model.model import Model, Part
from geoocc.model.terms import AnyTerm, Grouped, Regional
from geoocc.results.quantities import RESERVED, surfaces

_AS_WRITTEN = re.compile(r"(spatial|bym|iid)\s*\(.*\)", re.DOTALL)


def plain_names(model: Model) -> dict[str, str]:
    """What each of `surfaces(model)` is called on disk. A name that the user chose is never taken from its term."""
    found = surfaces(model)
    names = {name: name for name, (_, term) in found.items() if not _AS_WRITTEN.fullmatch(term.name)}
    taken = {name.casefold() for name in (*RESERVED, *names)}
    for name, (part, term) in found.items():
        if name not in names:
            plain = first = _described(part, term)
            number = 1
            while plain.casefold() in taken:
                number += 1
                plain = f"{first}{number}"
            taken.add(plain.casefold())
            names[name] = plain
    return names


def quantity_called(model: Model, name: str) -> str:
    """The quantity whose map has this plain name, or else `name` itself."""
    return next((quantity for quantity, plain in plain_names(model).items() if plain == name), name)


def _described(part: Part, term: AnyTerm) -> str:
    words = [] if part.name == "occupancy" else [part.name]
    if isinstance(term, Regional | Grouped):
        words.append(term.group)
    if term.by:
        words += ["slope", *dict.fromkeys(variables(term.by))]
    else:
        words.append("effect" if isinstance(term, Regional | Grouped) else "field")
    return re.sub(r"\W+", "_", "_".join(words)).strip("_")
