"""The syntax of array expressions: references, and buffers' values. `vkfarm.arrays` evaluates them."""

import ast

from vkfarm.errors import InputError

ARRAY_FUNCTIONS = frozenset(
    {"einsum", "conv2d", "reshape", "transpose", "pad", "stack", "concatenate", "zeros", "arange", "where"}
    | {"sum", "mean", "amax", "amin", "maximum", "minimum", "clip", "abs", "exp", "log", "sqrt", "tanh"}
)
SCALAR_FUNCTIONS = frozenset({"ceil", "floor", "min", "max", "log2", "int", "float"})
FUNCTIONS = ARRAY_FUNCTIONS | SCALAR_FUNCTIONS
MAX_LENGTH = 2000

_SYNTAX = (
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.keyword, ast.Name, ast.Load),
    *(ast.Constant, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.operator, ast.unaryop, ast.boolop),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)


def parse(expression: str) -> ast.expr:
    """The expression's tree, which holds only listed syntax and listed functions. It may span several lines."""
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
        if isinstance(node, ast.Call) and (called := ast.unparse(node.func)) not in FUNCTIONS:
            raise InputError(f"unknown function {called} in `{expression}`; there are {', '.join(sorted(FUNCTIONS))}")
    return tree


def names(expression: str) -> set[str]:
    """The buffers and scalars that the expression reads."""
    nodes = list(ast.walk(parse(expression)))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}
