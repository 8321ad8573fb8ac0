"""A formula split into fixed terms, whose algebra is formulaic's, and latent terms."""

import ast
import re
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from geoocc import limits
from geoocc.errors import GeooccError, suggestion
from geoocc.model.expressions import function_name, spelled, syntax, variables

_OPTIONS = {
    "spatial": ("by", "time", "range", "sigma", "rho", "name"),
    "smooth": ("knots", "sigma", "name"),
    "iid": ("by", "sigma", "name"),
    "ar1": ("by", "sigma", "rho", "name"),
    "bym": ("by", "sigma", "name"),
    "autologistic": ("name",),
}
_TEXT = re.compile(r""""[^"]*"|'[^']*'|`[^`]*`""")
_MOST_CROSSED = 10


@dataclass(frozen=True)
class Call:
    """A latent term as written. `subject` is its expression, or the name of its grouping column."""

    kind: str
    name: str
    subject: str
    by: str | None
    options: dict[str, Any]

    @property
    def group(self) -> str | None:
        return self.subject if self.kind in ("iid", "ar1", "bym") else None

    @property
    def expressions(self) -> list[str]:
        return [self.subject] * (self.kind == "smooth") + ([self.by] if self.by else [])


@dataclass(frozen=True)
class Formula:
    """Each fixed term is a tuple of factors, and the intercept has none. `factors` gives their expressions."""

    text: str
    fixed: list[tuple[str, ...]]
    factors: dict[str, str]
    latent: list[Call]
    autologistic: str | None

    @property
    def variables(self) -> list[str]:
        """The columns that are read as values, and not only as labels of groups."""
        texts = [*self.factors.values(), *(text for call in self.latent for text in call.expressions)]
        return list(dict.fromkeys(name for text in texts for name in variables(text)))

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(call.group for call in self.latent if call.group))


def parse_formula(text: str, part: str) -> Formula:
    """Read one part's formula without evaluating any of it."""
    if not isinstance(text, str):
        raise GeooccError(
            f'The {part} formula is {text!r:.60}, but it must be text, such as "elev + spatial()". Write "1" for a '
            "constant."
        )
    text = text.strip().removeprefix("~").strip()
    if not text:
        raise GeooccError(f'The {part} formula is blank. Write "1" for a constant, or name its terms.')
    try:
        return _parse(text)
    except GeooccError as error:
        raise GeooccError(f"In the {part} formula: {error}") from None


def _parse(text: str) -> Formula:
    import formulaic

    quoted: dict[str, str] = {}  # formulaic trips over quotes and keywords inside backticks, so it gets stand-ins

    def hide(match: re.Match[str]) -> str:
        return quoted.setdefault(match[0], f"quoted_{len(quoted)}_name") if match[0][0] == "`" else match[0]

    def restore(expression: str) -> str:
        names = {stand_in: name for name, stand_in in quoted.items()}
        return re.sub(r"quoted_\d+_name", lambda match: names.get(match[0], match[0]), expression)

    _screen(text)
    try:
        terms = formulaic.Formula(_TEXT.sub(hide, " ".join(text.splitlines())))
    except Exception as error:  # formulaic's parser lets many kinds of error through
        raise GeooccError(f"'{text[:200]}' cannot be read. {str(error).partition(chr(10))[0]}") from None
    fixed, factors, latent = [], {}, []
    for term in terms:
        names = []
        for factor in term.factors:
            kind, written = factor.eval_method.value, restore(factor.expr)
            node = syntax(written) if kind == "python" else None
            if isinstance(node, ast.Call) and function_name(node) in _OPTIONS:
                if len(term.factors) > 1:
                    raise GeooccError(f"{written} cannot be part of an interaction. For a varying slope, use `by=`.")
                latent.append(_call(node))
                break
            if kind == "literal":
                if written != "1":
                    raise GeooccError(f"{written} is not a term. Put arithmetic inside I(), and names in `backticks`.")
                continue
            names.append(written if node else written.strip("`"))
            factors[names[-1]] = written if node else f"`{names[-1]}`"
        else:
            fixed.append(tuple(names))
    called = [call.name for call in latent]
    if repeated := [name for name in called if called.count(name) > 1]:
        raise GeooccError(f"two terms are called '{repeated[0]}'. Remove one, or give each its own name='...'.")
    lagged = [call.name for call in latent if call.kind == "autologistic"]
    if len(lagged) > 1:
        raise GeooccError("autologistic() may appear only once.")
    formula = Formula(
        text, fixed, factors, [call for call in latent if call.kind != "autologistic"], next(iter(lagged), None)
    )
    formula.variables  # noqa: B018 - reading them checks every expression
    return formula


def _screen(text: str) -> None:
    """Refuse what formulaic would misread, or take too long over."""
    if len(text) > limits.FORMULA_CHARACTERS:
        raise GeooccError(f"it is longer than {limits.FORMULA_CHARACTERS:,} characters. Use fewer terms.")
    bare = _TEXT.sub("x", text)
    if max(accumulate((c in "([{") - (c in ")]}") for c in bare)) > limits.FORMULA_DEPTH:
        raise GeooccError(
            f"brackets are nested more than {limits.FORMULA_DEPTH} deep. Compute that as a column instead."
        )
    # Innermost first: a call becomes a name, and brackets that only group are set aside.
    while (reduced := re.sub(r"\{[^(){}]*\}|[\w.]+\([^(){}]*\)", "x", bare)) != bare or re.search(
        r"\([^(){}]*\)", bare
    ):
        bare = reduced if reduced != bare else re.sub(r"\(([^(){}]*)\)", r"<\1>", bare)
    if "~" in bare or "|" in bare:
        raise GeooccError("write only the right-hand side, with no ~ or |. A random effect (1 | g) is iid(g).")
    if re.search(r"([\w.]\s*|<[^<>+*/]*>\s*)(\^|\*\*)", bare):
        raise GeooccError("outside I(), ^ and ** cross terms and are not powers. Write I(x ** 2) for a square.")
    if _size(bare.replace("^", "**")) > limits.FIXED_COLUMNS:
        raise GeooccError(f"it expands to more than {limits.FIXED_COLUMNS:,} terms. Cross fewer of them.")


def _size(bare: str) -> float:
    """An upper bound on the number of terms, found without expanding them."""

    def count(flat: str) -> float:
        total = 0.0
        for summand in re.split(r"[+-]", re.sub(r"#(\d+)\s*\*\*\s*(\d+)", power, flat)):
            crossed = 1.0
            for piece in re.split(r"[*/]", summand):
                product = 1.0
                for size in re.findall(r"#(\d+)", piece):
                    product *= int(size)
                crossed *= product + 1
            total += crossed - 1
        return min(total, 1e9)

    def power(match: re.Match[str]) -> str:
        return f"#{min(int(match[1]) ** min(int(match[2][:3]), 40) // _MOST_CROSSED + int(match[1]), 10**9)}"

    while (reduced := re.sub(r"<([^<>]*)>", lambda match: f"#{int(count(match[1]))}", bare)) != bare:
        bare = reduced
    return count(bare)


def _call(node: ast.Call) -> Call:
    kind, text = function_name(node), spelled(node)
    wanted = 0 if kind in ("spatial", "autologistic") else 1
    if len(node.args) != wanted or (kind != "smooth" and wanted and not isinstance(node.args[0], ast.Name)):
        raise GeooccError(
            f"{text} takes {'one column, and then ' * wanted}only named options: {', '.join(_OPTIONS[kind])}."
        )
    options, by = {}, None
    for keyword in node.keywords:
        if keyword.arg not in _OPTIONS[kind]:
            raise GeooccError(f"{text} has no option '{keyword.arg}'. {suggestion(str(keyword.arg), _OPTIONS[kind])}")
        if keyword.arg == "by":
            named = isinstance(keyword.value, ast.Constant) and isinstance(keyword.value.value, str)
            by = f"`{keyword.value.value}`" if named else spelled(keyword.value)  # type: ignore[attr-defined]
            continue
        try:
            options[keyword.arg] = ast.literal_eval(keyword.value)
        except (ValueError, TypeError):
            raise GeooccError(f"in {text}, `{keyword.arg}` must be a plain value. Put text in 'quotes'.") from None
    shown = [spelled(argument) for argument in node.args] + [f"by={by}"] * bool(by)
    shown += [f"time={options['time']!r}"] if "time" in options else []
    name = options.pop("name", kind if kind == "autologistic" else f"{kind}({', '.join(shown)})")
    if not isinstance(name, str) or not name.strip():
        raise GeooccError(f"in {text}, `name` must be some text in 'quotes'.")
    subject = "" if not wanted else shown[0] if kind == "smooth" else node.args[0].id  # type: ignore[attr-defined]
    return Call(kind, name, subject, by, options)
