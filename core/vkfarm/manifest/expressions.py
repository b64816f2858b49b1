"""Scalar expressions are a small part of Python's arithmetic, evaluated at a bounded cost."""

import ast
import math
import operator
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import simpleeval

from vkfarm.errors import BenchmarkError, InputError
from vkfarm.model import limits
from vkfarm.model.device import Pool
from vkfarm.model.plan import Scalar
from vkfarm.util.text import shortened, suggestion

DEVICE_NAMES: dict[str, Callable[[Pool], Scalar]] = {
    "vendor": lambda pool: pool.vendor,
    "device": lambda pool: pool.name,
    "driver": lambda pool: pool.driver,
    "software": lambda pool: pool.software,
    "cores": lambda pool: pool.capabilities.cores,
    "subgroup_size": lambda pool: pool.capabilities.subgroup_size,
}


class ExpressionError(InputError):
    """An expression is malformed or has no value. The text starts with the key, once that is known."""


def _checked(value: Any) -> Any:
    if isinstance(value, complex):
        raise ValueError("the result is not a real number")
    if isinstance(value, int) and abs(value) > limits.INTEGER:
        raise OverflowError("the result does not fit in 64 bits")
    if isinstance(value, float) and not math.isfinite(value):
        raise OverflowError("the result is not finite")
    return value


def _arithmetic(function: Callable[..., Any]) -> Callable[..., Any]:
    def bounded(*operands: Any) -> Any:
        if str in map(type, operands):
            raise TypeError("text cannot be used in arithmetic")
        return _checked(function(*operands))

    return bounded


def _power(base: float, exponent: float) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1 and exponent > 64:
        raise OverflowError("the result does not fit in 64 bits")
    return base**exponent


def _shift(value: int, bits: int) -> int:
    if bits > 64:
        raise OverflowError("the result does not fit in 64 bits")
    return value << bits


def _divide(dividend: float, divisor: float) -> float:
    """Divide, and keep a whole quotient as an integer, because a float holds only 53 bits."""
    whole = isinstance(dividend, int) and isinstance(divisor, int) and divisor and not dividend % divisor
    return dividend // divisor if whole else dividend / divisor


_ARITHMETIC: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.LShift: _shift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Invert: operator.invert,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_LOGIC = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn, ast.Not)
_OPERATORS = {node: _arithmetic(function) for node, function in _ARITHMETIC.items()} | {
    node: simpleeval.DEFAULT_OPERATORS[node] for node in _LOGIC
}
_MATHEMATICS: tuple[Callable[..., Any], ...] = (math.ceil, math.floor, min, max, abs, math.log2, math.sqrt, int, float)
_FUNCTIONS = {function.__name__: _arithmetic(function) for function in _MATHEMATICS}
FUNCTION_NAMES = (*_FUNCTIONS, "has")
_BRANCHES = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.And, ast.Or, *_OPERATORS)


@dataclass(frozen=True)
class Parsed:
    node: ast.expr
    names: frozenset[str]
    """The expression reads these names. They include `has` if it calls that."""
    steps: int


@lru_cache(maxsize=1 << 16)
def parse(text: str) -> Parsed:
    if len(text) > limits.EXPRESSION_CHARACTERS:
        raise ExpressionError(f"the expression is longer than the limit of {limits.EXPRESSION_CHARACTERS} characters")
    names: set[str] = set()
    try:
        node = ast.parse(" ".join(text.replace("\xa0", " ").splitlines()).strip(), mode="eval").body
        steps = _inspect(node, names, 0)
    except (SyntaxError, ValueError, ArithmeticError, RecursionError, MemoryError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else str(error) or "nested too deeply"
        raise ExpressionError(f"{shortened(text)!r}: {cause}") from None
    return Parsed(node, frozenset(names), steps)


def _inspect(node: ast.AST, names: set[str], depth: int) -> int:
    """Refuse all that is not listed, gather the names and count the nodes."""
    if depth > limits.EXPRESSION_DEPTH:
        raise ValueError(f"nested more deeply than the limit of {limits.EXPRESSION_DEPTH}")
    children: list[ast.AST] = []
    match node:
        case ast.Constant(value=bool() | int() | float() | str() as value):
            _checked(value)
        case ast.Name(id=name):
            names.add(name)
        case ast.Attribute() | ast.Call(func=ast.Attribute()):
            raise ValueError("attributes and methods are not allowed")
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            if name not in FUNCTION_NAMES:
                hint = suggestion(name, FUNCTION_NAMES) or f"; there are {', '.join(FUNCTION_NAMES)}"
                raise ValueError(f"unknown function '{name}'{hint}")
            names.update({name} & {"has"})
            children = [*arguments]
        case ast.Compare(left, [ast.In() | ast.NotIn()], [ast.Tuple(items) | ast.List(items)]):
            children = [left, *items]
        case _ if isinstance(node, _BRANCHES):
            children = list(ast.iter_child_nodes(node))
        case _:
            raise ValueError(f"{shortened(ast.unparse(node)) or type(node).__name__} is not allowed in an expression")
    return 1 + sum(_inspect(child, names, depth + 1) for child in children)


class _Evaluators(threading.local):
    """Each thread keeps one evaluator, since making one costs more than most expressions do."""

    def __init__(self) -> None:
        evaluator = simpleeval.SimpleEval(operators=_OPERATORS, functions=dict(_FUNCTIONS), allowed_attrs={})
        for sequence in (ast.Tuple, ast.List):
            evaluator.nodes[sequence] = lambda node: [evaluator.eval("", item) for item in node.elts]
        self.evaluator = evaluator


_EVALUATORS = _Evaluators()


class Scope:
    """A scope holds the names that one benchmark's expressions see on one pool. It evaluates formulas on demand."""

    def __init__(self, given: Mapping[str, Scalar], formulas: Mapping[str, Scalar], pool: Pool) -> None:
        self.pool = pool
        self._given = given
        self._formulas = formulas
        self._known = dict(given)
        self._resolving: list[str] = []
        self._steps = 0

    def __getitem__(self, name: str) -> Scalar:
        if name not in self._known:
            self._known[name] = self._resolve(name)
        return self._known[name]

    def __contains__(self, name: object) -> bool:
        return name in self._given or name in self._formulas or name in DEVICE_NAMES

    def value(self, expression: Scalar, key: str) -> Scalar:
        """Evaluate an expression. `key` says where it stands in the manifest."""
        if not isinstance(expression, str):
            return expression
        if expression in self._known:
            return self._known[expression]
        try:
            return self._evaluate(expression)
        except ExpressionError as error:
            raise self.error(expression, key, str(error)) from None
        except RecursionError:
            raise self.error(expression, key, "the values that it names are nested too deeply") from None

    def number(self, expression: Scalar, key: str) -> float:
        value = self.value(expression, key)
        if isinstance(value, str):
            raise self.error(expression, key, f"{shortened(str(expression))!r} gives text, not a number")
        return value

    def integer(self, expression: Scalar, key: str, lowest: int) -> int:
        value = self.number(expression, key)
        if value != int(value) or value < lowest:
            cause = f"a whole number of at least {lowest}" if value < lowest else "a whole number; use ceil() or //"
            raise self.error(expression, key, f"{shortened(str(expression))!r} gives {value}, which is not {cause}")
        return int(value)

    def error(self, expression: Scalar, key: str, cause: str) -> ExpressionError | BenchmarkError:
        """Return a BenchmarkError if the expression depends on the device, or else the manifest's error."""
        pending = set(parse(expression).names) if isinstance(expression, str) else set()
        seen = set(self._given)
        while pending := pending - seen:
            seen.add(name := pending.pop())
            if isinstance(formula := self._formulas.get(name), str):
                pending |= parse(formula).names
            elif formula is None and (name in DEVICE_NAMES or name == "has"):
                return BenchmarkError(f"{key}: {cause}")
        return ExpressionError(f"{key}: {cause}")

    def _resolve(self, name: str) -> Scalar:
        if name in self._resolving:
            raise ExpressionError(f"'{name}' depends on itself: {' -> '.join([*self._resolving, name])}")
        if name in self._formulas:
            formula = self._formulas[name]
            self._resolving.append(name)
            try:
                return self._evaluate(formula) if isinstance(formula, str) else formula
            finally:
                self._resolving.pop()
        if name in DEVICE_NAMES:
            return DEVICE_NAMES[name](self.pool)
        raise ExpressionError(f"'{name}' has no value here")

    def _evaluate(self, text: str) -> Scalar:
        parsed = parse(text)
        self._steps += parsed.steps
        if self._steps > limits.EXPRESSION_STEPS:
            raise ExpressionError(f"the expressions take more than the limit of {limits.EXPRESSION_STEPS} steps")
        evaluator = _EVALUATORS.evaluator
        evaluator.names = self
        evaluator.functions["has"] = self._has
        try:
            value: Scalar = evaluator.eval(text, parsed.node)
        except (ArithmeticError, TypeError, ValueError) as error:
            raise ExpressionError(f"{shortened(text)!r}: {error.args[-1]}") from None
        return value

    def _has(self, name: str) -> bool:
        offered = self.pool.capabilities
        return name in offered.features or name in offered.extensions or name in offered.cooperative_matrices
