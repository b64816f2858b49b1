"""The grammar of array expressions, which give references and buffers' values, is defined here.

Planning reads it, so this module must not import NumPy.
"""

import ast

from vkfarm.errors import InputError

FUNCTION_NAMES = (
    *("einsum", "conv2d", "reshape", "transpose", "pad", "stack", "concatenate", "zeros", "arange"),
    *("sum", "mean", "amax", "amin", "where", "clip", "maximum", "minimum", "min", "max"),
    *("abs", "exp", "log", "log2", "sqrt", "tanh", "ceil", "floor", "int", "float"),
)
"""An expression may call these functions. `functions.py` finds the implementation of each by its name."""
MAX_LENGTH = 2000

_SYNTAX = (
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.keyword, ast.Name, ast.Load),
    *(ast.Constant, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.operator, ast.unaryop, ast.boolop),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)


def parse(expression: str) -> ast.expr:
    """Return the expression's tree, which holds only listed syntax and functions. The text may span several lines."""
    if len(expression) > MAX_LENGTH:
        raise InputError(f"an expression may have {MAX_LENGTH} characters, and this has {len(expression)}")
    try:
        tree = ast.parse(" ".join(expression.splitlines()).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"cannot read `{expression}`: {getattr(error, 'msg', error)}") from None
    nodes = list(ast.walk(tree))
    for node in nodes:
        if isinstance(node, ast.Attribute):
            raise InputError(f"attributes and methods such as .{node.attr} are not allowed, in `{expression}`")
    for node in nodes:
        if not isinstance(node, _SYNTAX):
            raise InputError(f"{type(node).__name__} is not allowed, in `{expression}`")
        if isinstance(node, ast.Call) and (called := ast.unparse(node.func)) not in FUNCTION_NAMES:
            known = ", ".join(sorted(FUNCTION_NAMES))
            raise InputError(f"unknown function {called} in `{expression}`; there are {known}")
    return tree


def names(expression: str) -> set[str]:
    """Return the names of the buffers and scalars that the expression reads."""
    nodes = list(ast.walk(parse(expression)))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}
