"""The functions and operators of array expressions are gathered here, each with plain words for its errors."""

import ast
from typing import Any

import numpy as np

from vkfarm.arrays import functions, selections, syntax
from vkfarm.arrays.functions import Function
from vkfarm.arrays.lazy import Lazy


def _described(value: Any) -> str:
    if isinstance(value, Lazy):
        return f"an array of {'integers' if value.integer else 'floats'} of shape {list(value.shape)}"
    if isinstance(value, slice):
        return "a slice"
    return f"[{', '.join(map(_described, value))}]" if isinstance(value, tuple | list) else repr(value)


def _worded(name: str, function: Function) -> Function:
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except (TypeError, LookupError, AttributeError, ArithmeticError):
            given = [*map(_described, arguments), *(f"{key}={_described(value)}" for key, value in keywords.items())]
            raise ValueError(f"{name} cannot take {' and '.join(given) or 'no arguments'}") from None

    return call


def _implementation(name: str) -> Function:
    """Return `selections.NAME` or `functions._NAME`, or else NumPy's ufunc of that name."""
    own = vars(selections).get(name) or vars(functions).get(f"_{name}")
    return own or functions.elementwise(getattr(np, name))


FUNCTIONS = {name: _worded(name, _implementation(name)) for name in syntax.FUNCTION_NAMES}
SUBSCRIPT = _worded("indexing", functions.subscript)


def _symbol(node: type[ast.AST]) -> str:
    operator, blank = node(), ast.Name("", ast.Load())
    if isinstance(operator, ast.operator):
        return ast.unparse(ast.BinOp(blank, operator, blank)).strip()
    return ast.unparse(ast.UnaryOp(operator, blank)).strip() if isinstance(operator, ast.unaryop) else "a comparison"


OPERATORS = {node: _worded(_symbol(node), function) for node, function in functions.OPERATORS.items()}
