"""The expression language of `derive`, `keep` and a curve's `formula`.

Python's parser gives the tree, and only the arithmetic below is ever evaluated. A condition is 1
or 0, and a missing value is NaN, which spreads to whatever depends on it.
"""

import ast
import re
import warnings
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Floats
from genevalcli.errors import InputError, Key, SettingError, suggestion
from genevalcli.io.table import Table, to_flags

MAX_LENGTH = 10_000
MAX_DEPTH = 200


class Operation(NamedTuple):
    """A step of plain arithmetic. Its operands are numbers, names or further steps."""

    function: Callable[..., Any]
    operands: tuple[Any, ...]


def _round(value: Floats) -> Floats:
    return np.sign(value) * np.floor(np.abs(value) + 0.5)


def choose(condition: Floats, if_true: Floats, if_false: Floats) -> Floats:
    return np.where(np.isnan(condition), np.nan, np.where(condition != 0, if_true, if_false))


_FUNCTIONS: dict[str, tuple[int, Callable[..., Floats]]] = {
    "log": (1, np.log), "log10": (1, np.log10), "log2": (1, np.log2), "exp": (1, np.exp),
    "sqrt": (1, np.sqrt), "abs": (1, np.abs), "floor": (1, np.floor), "ceil": (1, np.ceil),
    "round": (1, _round), "sin": (1, np.sin), "cos": (1, np.cos), "min": (2, np.minimum),
    "max": (2, np.maximum), "where": (3, choose),
}  # fmt: skip
_OPERATORS: dict[type, Callable[..., Floats]] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.Pow: np.power, ast.Mod: np.mod, ast.FloorDiv: np.floor_divide,
    ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal,
    ast.Eq: np.equal, ast.NotEq: np.not_equal,
}  # fmt: skip
_SYNTAX = (
    *_OPERATORS, ast.In, ast.NotIn, ast.And, ast.Or, ast.Not, ast.USub, ast.UAdd, ast.Load,
    ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Call, ast.Name, ast.Constant,
    ast.List, ast.Tuple,
)  # fmt: skip
# R's spellings, with R's precedence.
_SPELLINGS = {"^": "**", "&": " and ", "&&": " and ", "|": " or ", "||": " or ", "!": " not "}
_PIECES = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|\^|&&?|\|\|?|!(?!=)|\b[^\W\d]\w*(?:\.\w+)*""")
_WORDS = ("and", "or", "not", "in", "NA")


class Expression:
    """A parsed expression. `key` is the setting that it came from."""

    def __init__(self, text: str, key: Key) -> None:
        self.text, self.key = text, key
        self._names: dict[str, str] = {}
        if len(text) > MAX_LENGTH:
            raise self._fault(f"it is longer than {MAX_LENGTH:,} characters.")
        try:
            with warnings.catch_warnings(action="ignore"):
                source = " ".join(_PIECES.sub(self._respell, text).splitlines()).strip()
                self._tree = ast.parse(source, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self._fault(
                "it is not arithmetic. Compare with ==, put text in quotes, and put a column name "
                "that holds spaces in `backticks`."
            ) from None
        self.columns: list[str] = []
        self._check(self._tree, 0)

    def evaluate(self, table: Table) -> Floats:
        """One value a row: NaN if it is missing, infinite if it is undefined, as log(-1) is."""
        undefined = np.zeros(len(table), bool)
        with np.errstate(all="ignore"):
            values = self._value(self._tree, table, np.ones(len(table), bool), undefined)
        return np.where(undefined, np.inf, values)

    def labels(self) -> dict[str, list[str]]:
        """By column, the text that it is compared with."""
        found: dict[str, list[str]] = {}
        for node in ast.walk(self._tree):
            sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
            items = [item for side in sides for item in getattr(side, "elts", [side])]
            if texts := [self._label(item) for item in items if _is_text(item)]:
                for side in filter(self._is_column, sides):
                    found.setdefault(self._column(side), []).extend(texts)
        return found

    def arithmetic(self) -> Operation | str | float:
        """The tree, for a caller that gives the names their values. Nothing may be missing."""
        return self._step(self._tree)

    def _step(self, node: ast.expr) -> Operation | str | float:
        def operation(function: Callable[..., Floats], *operands: ast.expr) -> Operation:
            return Operation(function, tuple(map(self._step, operands)))

        match node:
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e300:
                return float(number)
            case ast.Name(id=name) if name in self._names:
                return self._names[name]
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=one):
                return operation(np.negative, one) if type(sign) is ast.USub else self._step(one)
            case (
                ast.BinOp(left=left, op=sign, right=right)
                | ast.Compare(left=left, ops=[sign], comparators=[right])
            ) if type(sign) in _OPERATORS:
                return operation(_OPERATORS[type(sign)], left, right)
            case ast.Call(func=ast.Name(id=name), args=given) if self._names[name] in _FUNCTIONS:
                return operation(_FUNCTIONS[self._names[name]][1], *given)
        raise self._fault("it can hold only numbers, names, functions and single comparisons.")

    def _respell(self, match: re.Match[str]) -> str:
        piece = match[0]
        if piece[0] in "'\"" or piece in _WORDS:
            return piece
        if piece in _SPELLINGS:
            return _SPELLINGS[piece]
        # Stand-ins let any column be named, even `yield` or `birth.weight`.
        stand_in = f"name{len(self._names)}"
        self._names[stand_in] = piece.strip("`")
        return stand_in

    def _fault(self, reason: str) -> SettingError:
        return SettingError(self.key, f"cannot use `{self.text[:80]}`: {reason}")

    def _check(self, node: ast.AST, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._fault(f"it is nested more than {MAX_DEPTH} deep.")
        if not isinstance(node, _SYNTAX):
            raise self._fault("only arithmetic, comparisons and the listed functions are allowed.")
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Call):
            name = self._names.get(getattr(children.pop(0), "id", ""), "")
            arity = {"missing": 1} | {known: count for known, (count, _) in _FUNCTIONS.items()}
            if name not in arity:
                raise self._fault(f"'{name}' is not a function. {suggestion(name, arity)}")
            if len(node.args) != arity[name]:
                raise self._fault(f"{name} takes {arity[name]} in its brackets.")
        elif isinstance(node, ast.Name) and node.id in self._names:
            self.columns.append(self._names[node.id])
        for child in children:
            self._check(child, depth + 1)

    def _value(
        self, node: ast.AST, table: Table, live: np.ndarray, undefined: np.ndarray
    ) -> Floats:
        """Evaluate a node, and mark the `live` rows on which it is undefined."""

        def value(of: ast.AST, rows: np.ndarray = live) -> Floats:
            return self._value(of, table, rows, undefined)

        def apply(function: Callable[..., Floats], *operands: Floats) -> Floats:
            absent = reduce(np.logical_or, map(np.isnan, operands))
            result = np.where(absent, np.nan, function(*operands))
            undefined[live & ~absent & ~np.isfinite(result)] = True
            return result

        match node:
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e300:
                return np.full(len(table), float(number))
            case ast.Name(id="NA"):
                return np.full(len(table), np.nan)
            case ast.Name(id=name):
                return table.numbers(self._names[name])
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return apply(np.logical_not, value(operand))
            case ast.UnaryOp(op=sign, operand=operand):
                return -value(operand) if isinstance(sign, ast.USub) else value(operand)
            case ast.BinOp(left=left, op=operator, right=right):
                return apply(_OPERATORS[type(operator)], value(left), value(right))
            case ast.BoolOp(op=operator, values=operands):
                # One decisive operand settles the row, whatever is missing in the others.
                decisive = float(isinstance(operator, ast.Or))
                result = np.full(len(table), 1 - decisive)
                for operand in operands:
                    truth = np.sign(np.abs(value(operand, live & (result != decisive))))
                    result = np.where((result == decisive) | (truth == 1 - decisive), result, truth)
                return result
            case ast.Compare(left=left, ops=[operator], comparators=[right]):
                members = self._membership(left, operator, right, table, value)
                if members is not None:
                    return members
                return apply(_OPERATORS[type(operator)], value(left), value(right))
            case ast.Compare(left=left, ops=operators, comparators=rights):
                steps = zip([left, *rights], operators, rights, strict=False)
                pairs: list[ast.expr] = [ast.Compare(a, [op], [b]) for a, op, b in steps]
                return value(ast.BoolOp(ast.And(), pairs))
            case ast.Call(func=ast.Name(id=stand_in), args=arguments):
                name, first = self._names[stand_in], arguments[0]
                if name == "missing":
                    if self._is_column(first):
                        return 1.0 * to_flags(table.text(self._column(first)).is_null())
                    return 1.0 * np.isnan(value(first))
                if name == "where":
                    test = value(first)
                    branches = zip(arguments[1:], (np.abs(test) > 0, test == 0), strict=True)
                    return choose(test, *(value(one, live & rows) for one, rows in branches))
                return apply(_FUNCTIONS[name][1], *map(value, arguments))
        raise self._fault("text and lists can only be compared with a column, by ==, != or in.")

    def _membership(
        self,
        left: ast.expr,
        operator: ast.cmpop,
        right: ast.expr,
        table: Table,
        value: Callable[[ast.AST], Floats],
    ) -> Floats | None:
        """`in`, and equality of labels. None if the comparison is one of two numbers."""
        if isinstance(operator, ast.In | ast.NotIn):
            items = right.elts if isinstance(right, ast.List | ast.Tuple) else [right]
        elif isinstance(operator, ast.Eq | ast.NotEq):
            left, right = (right, left) if _is_text(left) else (left, right)
            items = [right]
            if self._is_column(left) and self._is_column(right):
                try:
                    value(left), value(right)
                except InputError:
                    same = pc.equal(table.text(self._column(left)), table.text(self._column(right)))
                    result = same.cast(pa.float64()).to_numpy(zero_copy_only=False)
                    return 1 - result if isinstance(operator, ast.NotEq) else result
        else:
            return None

        if any(isinstance(item, ast.Name) and item.id == "NA" for item in items):
            raise self._fault("nothing equals NA. Use missing(COLUMN).")
        if self._is_column(left) and any(map(_is_text, items)):
            labels = table.text(self._column(left))
            wanted = pa.array(list(map(self._label, items)))
            found, absent = to_flags(pc.is_in(labels, wanted)), to_flags(labels.is_null())
        elif isinstance(operator, ast.In | ast.NotIn):
            numbers = value(left)
            found = reduce(
                np.logical_or, (numbers == value(item) for item in items), numbers < -np.inf
            )
            absent = np.isnan(numbers)
        else:
            return None
        return np.where(absent, np.nan, found ^ isinstance(operator, ast.NotIn | ast.NotEq))

    def _is_column(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id in self._names

    def _column(self, node: ast.AST) -> str:
        return self._names[getattr(node, "id", "")]

    def _label(self, node: ast.expr) -> str:
        try:
            return str(ast.literal_eval(node))
        except ValueError:
            raise self._fault("put every label of the list in quotes.") from None


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)
