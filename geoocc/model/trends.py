"""How a trend over the seasons is written, wherever geoocc suggests one."""

from keyword import iskeyword

# A line takes two seasons, and at least two more are needed to see how far seasons stray from it.
SEASONS_FOR_NOISE = 4


def written_name(column: str) -> str:
    """A column's name as a formula takes it."""
    return column if column.isascii() and column.isidentifier() and not iskeyword(column) else f"`{column}`"


def trend_terms(column: str, seasons: int) -> list[str]:
    """A straight trend, with independent noise between seasons if enough were surveyed."""
    terms = [f"scale({written_name(column)})"]
    if seasons >= SEASONS_FOR_NOISE:
        terms.append(f"iid({written_name(column)})")
    return terms
