"""The arithmetic inside formulas. It is interpreted from a short list of operations, and never run as Python."""

import ast
import operator
import re
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache, reduce
from keyword import iskeyword
from typing import Any

import numpy as np
import pandas as pd

from geoocc import limits
from geoocc.errors import GeooccError, suggestion
from geoocc.model.outliers import tamed
from geoocc.model.rows import Rows, as_labels, codes_among

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.BitAnd: np.minimum,
    ast.BitOr: np.maximum,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_UNARY = (
    "log",
    "log2",
    "log10",
    "log1p",
    "exp",
    "sqrt",
    "abs",
    "sin",
    "cos",
    "tan",
    "tanh",
    "floor",
    "ceil",
    "radians",
)
_PLAIN: dict[str, Callable[..., Any]] = {name: lambda x, name=name: getattr(np, name)(x) for name in _UNARY}  # type: ignore[misc]
_PLAIN |= {
    "I": lambda x: x,
    "minimum": lambda x, y: np.minimum(x, y),
    "maximum": lambda x, y: np.maximum(x, y),
    "clip": lambda x, low, high: np.clip(x, low, high),
}
_BASES = {"poly": "poly", "bs": "basis_spline", "cr": "natural_cubic_spline", "cc": "cyclic_cubic_spline"}
FUNCTIONS = (*_PLAIN, *_BASES, "scale", "center", "C", "contr.treatment")
_LARGEST_BASIS = 100
_QUOTED = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`|\^""")

States = dict[str, dict[str, Any]]


class Classes:
    """The result of `C()`: labels, with the order of their levels if one was asked for."""

    def __init__(self, values: Any, contrasts: Any = None, *, levels: Any = None) -> None:
        self.values = as_labels(values)
        self.first = [_label(level) for level in ([] if contrasts is None else [contrasts]) + list(levels or [])]


def _label(value: Any) -> str:
    return value if isinstance(value, str) else np.format_float_positional(float(value), trim="-")


@lru_cache(maxsize=512)
def syntax(text: str) -> ast.expr:
    """Parse, with `quoted names` and dotted.names as names, and ^ as a power."""
    quoted: dict[str, str] = {}

    def rewrite(match: re.Match[str]) -> str:
        if match[2] is None:
            return match[1] or "**"
        quoted[key := f"quoted_{len(quoted)}_name"] = match[2]
        return key

    def named(node: Any, depth: int) -> Any:
        if depth > limits.FORMULA_DEPTH:
            raise RecursionError
        if isinstance(node, ast.Name):
            return ast.Name(quoted.get(node.id, node.id))
        if isinstance(node, ast.Attribute) and isinstance(owner := named(node.value, depth + 1), ast.Name):
            return ast.Name(f"{owner.id}.{node.attr}")
        if isinstance(node, list):
            return [named(item, depth) for item in node]
        for field, value in ast.iter_fields(node) if isinstance(node, ast.AST) else ():
            setattr(node, field, named(value, depth + 1))
        return node

    try:
        if len(text) > limits.FORMULA_CHARACTERS:
            raise RecursionError
        return named(ast.parse(_QUOTED.sub(rewrite, text).strip(), mode="eval").body, 0)
    except (RecursionError, MemoryError):
        raise GeooccError(
            f"'{text[:60]}' is nested more than {limits.FORMULA_DEPTH} deep. Compute it as a column instead."
        ) from None
    except (SyntaxError, ValueError):
        raise GeooccError(
            f"'{text[:80]}' cannot be read. Put a name that has spaces or symbols in `backticks`."
        ) from None


def spelled(node: ast.expr) -> str:
    """Text that `syntax` reads back."""

    class Quote(ast.NodeTransformer):
        def visit_Name(self, name: ast.Name) -> ast.Name:
            plain = all(part.isidentifier() and part.isascii() and not iskeyword(part) for part in name.id.split("."))
            return name if plain else ast.Name(f"`{name.id}`")

    return ast.unparse(Quote().visit(deepcopy(node)))


def function_name(call: ast.Call) -> str:
    return call.func.id.removeprefix("np.").removeprefix("numpy.") if isinstance(call.func, ast.Name) else ""


def variables(text: str) -> list[str]:
    """The columns that an expression reads. Anything outside the list of operations is refused."""

    def walk(node: ast.expr) -> list[str]:
        match node:
            case ast.Name(id=name):
                return [] if name in ("np.pi", "np.e") else [name]
            case ast.Constant(value=int() | float() | str() | None):
                return []
            case ast.BinOp(op=op) if type(op) in _OPERATORS:
                parts = [node.left, node.right]
            case ast.UnaryOp(op=op) if type(op) in _OPERATORS:
                parts = [node.operand]
            case ast.Compare(ops=ops) if all(type(op) in _OPERATORS for op in ops):
                parts = [node.left, *node.comparators]
            case ast.List(elts=items) | ast.Tuple(elts=items):
                parts = items
            case ast.Call() if function_name(node) in FUNCTIONS:
                if any(not keyword.arg or keyword.arg.startswith("_") for keyword in node.keywords):
                    raise GeooccError(f"'{text[:80]}' has an argument that formulas do not allow.")
                parts = [*node.args, *(keyword.value for keyword in node.keywords)]
            case ast.Call(func=ast.Name(id=name)):
                known = [*FUNCTIONS, "spatial", "smooth", "iid", "ar1", "bym", "autologistic"]
                hint = "Write it as a term of its own." if name in known else suggestion(name, known)
                raise GeooccError(f"'{text[:80]}' calls {name}(), which is not allowed there in a formula. {hint}")
            case _:
                raise GeooccError(f"'{text[:80]}' is not allowed in a formula, which takes only arithmetic on columns.")
        return [name for part in parts for name in walk(part)]

    return list(dict.fromkeys(walk(syntax(text))))


def _measurements(node: ast.expr) -> list[ast.expr]:
    """The parts of an expression of which it is a polynomial or a spline: x in scale(x) ** 2, but log(x) in log(x).

    Outliers are judged on these. Judged on a square, they would depend on the origin of what is squared.
    """
    match node:
        case ast.Call(args=[first, *_]) if function_name(node) in ("I", "scale", "center", *_BASES):
            return _measurements(first)
        case ast.Call() if function_name(node) == "C":
            return []
        case ast.UnaryOp():
            return _measurements(node.operand)
        case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult()):
            return _measurements(node.left) + _measurements(node.right)
        case ast.BinOp(op=ast.Div(), right=ast.Constant()):
            return _measurements(node.left)
        case ast.BinOp(op=ast.Pow(), right=ast.Constant(value=int() | float() as power)) if power % 1 == 0:
            return _measurements(node.left)
    return [node]


def evaluate(text: str, rows: Rows, states: States, training: np.ndarray | None = None, *, tame: bool = False) -> Any:
    """An expression's value on the rows: floats, a Categorical, `Classes`, or a dict of named columns of floats.

    Transforms such as scale() keep what they learn in `states`. They learn from the rows flagged in `training`, and
    only if it is given. With `tame`, the value is the one that default priors go by, which no outlier has set.
    """
    variables(text)
    tree = syntax(text)
    evaluation = _Evaluation(text, rows, states, training, _measurements(tree) if tame else [])
    try:
        with np.errstate(all="ignore"):
            found = evaluation.value(tree)
            if isinstance(found, pd.Categorical | Classes | dict):
                return found
            return np.broadcast_to(np.asarray(found, float), len(rows))
    except (TypeError, ValueError, IndexError, KeyError, OverflowError) as error:
        raise GeooccError(f"'{text}' cannot be computed: {error}. Check its arguments.") from None


@dataclass(frozen=True)
class _Evaluation:
    """One expression on some rows. Nested functions would refer to each other, and so keep a map's tiles alive."""

    text: str
    rows: Rows
    states: States
    training: np.ndarray | None
    to_tame: list[ast.expr]

    def value(self, node: ast.expr) -> Any:
        found = self.computed(node)
        if node in self.to_tame and isinstance(found, np.ndarray) and found.ndim == 1:
            return tamed(found)
        return found

    def computed(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(id="np.pi" | "np.e" as name):
                return getattr(np, name[3:])
            case ast.Name(id=name):
                if (column := self.rows.column(name, False)) is None:
                    raise GeooccError(f"The model needs a value of '{name}', and there is no such column or layer.")
                return column
            case ast.Constant(value=constant):
                return constant
            case ast.BinOp():
                return _OPERATORS[type(node.op)](self.number(node.left), self.number(node.right))
            case ast.UnaryOp():
                return _OPERATORS[type(node.op)](self.number(node.operand))
            case ast.Compare():
                sides = [self.value(side) for side in (node.left, *node.comparators)]
                return reduce(np.minimum, map(self.compare, node.ops, sides, sides[1:]))
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self.value(item) for item in items]
        assert isinstance(node, ast.Call)
        name, options = function_name(node), {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}
        if name in _PLAIN:
            return _PLAIN[name](*map(self.number, node.args), **options)
        if name in ("C", "contr.treatment"):
            return (Classes if name == "C" else lambda base: base)(*map(self.value, node.args), **options)
        data, extra, key = self.number(node.args[0]), [self.value(item) for item in node.args[1:]], ast.unparse(node)
        transform = _basis if name in _BASES else _standardise
        if key not in self.states and self.training is not None:
            learnt: dict[str, Any] = {}
            transform(name, data[self.training & np.isfinite(data)], learnt, extra, options)
            self.states[key] = _plain(learnt)
        return transform(name, data, self.states[key], extra, options)

    def number(self, node: ast.expr) -> np.ndarray:
        found = self.value(node)
        if not isinstance(found, np.ndarray | int | float | np.number):
            raise GeooccError(
                f"In '{self.text}', '{ast.unparse(node)}' holds classes or text, where a number is needed."
            )
        return np.asarray(found, float)

    def compare(self, op: ast.cmpop, left: Any, right: Any) -> np.ndarray:
        if not isinstance(left, pd.Categorical):
            return np.where(np.isnan(left) | np.isnan(right), np.nan, _OPERATORS[type(op)](left, right))
        codes = codes_among(left, [_label(right)])
        if not isinstance(op, ast.Eq | ast.NotEq) or (self.training is not None and not (codes == 0).any()):
            raise GeooccError(
                f"'{self.text}' must test with == or != for a class. {suggestion(str(right), left.categories)}"
            )
        return np.where(codes == -1, np.nan, _OPERATORS[type(op)](codes, 0))


def _standardise(name: str, data: np.ndarray, state: dict[str, Any], extra: list, options: dict) -> np.ndarray:
    if not state:
        from formulaic import transforms

        getattr(transforms, name)(data, *extra, _state=state, **options)
        if name == "scale" and state["scale"] is not None and not state["scale"] > 1e-13 * np.abs(data).max():
            raise ValueError("it has the same value in every row, so it has no spread to scale by")
    return (data - (state["center"] or 0)) / (state["scale"] or 1)


def _basis(name: str, data: np.ndarray, state: dict[str, Any], extra: list, options: dict) -> dict[str, np.ndarray]:
    from formulaic import transforms

    counts = [*extra[:1], options.get("df"), options.get("degree")]
    if any(isinstance(count, int | float) and count > _LARGEST_BASIS for count in counts):
        raise ValueError(f"a basis may have at most {_LARGEST_BASIS} columns")
    known = np.isfinite(data)
    if name == "poly" and state:  # JSON has made its keys text
        state = {key: {int(power): number for power, number in table.items()} for key, table in state.items()}
    if name == "bs":
        options = {"extrapolation": "clip"} | options
    found = getattr(transforms, _BASES[name])(
        np.where(known, data, np.append(data[known], 0)[0]), *extra, _state=state, **options
    )
    if name == "poly":
        first = 0 if options.get("raw") else 1
        found = dict(enumerate(np.asarray(found).T, first))
    elif (metadata := found.__formulaic_metadata__).spans_intercept is False and name == "bs":
        found = {key: column for key, column in found.items() if key != metadata.drop_field}
    return {str(key): np.where(known, column, np.nan) for key, column in found.items()}


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return {str(key): _plain(item) for key, item in state.items()}
    return np.asarray(state).tolist()
