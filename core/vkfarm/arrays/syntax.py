"""The grammar of array expressions, which give references and buffers' values, is defined here.

Planning reads it, so this module must not import NumPy.
"""

import ast

from vkfarm.errors import InputError

MATHEMATICS = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "erf", "sigmoid"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "sinh", "cosh", "tanh"),
)
REDUCTIONS = ("sum", "mean", "amax", "amin", "cumsum", "softmax", "bincount")
ORDERINGS = ("sort", "argsort", "argmax", "argmin", "topk", "argtopk", "sort_rows")
FUNCTION_NAMES = (
    *MATHEMATICS,
    *REDUCTIONS,
    *ORDERINGS,
    *("einsum", "conv2d", "im2col", "reshape", "transpose", "pad", "pad_to", "stack", "concatenate"),
    *("take", "take_along_axis", "flip", "roll", "tril", "triu", "zeros", "ones", "arange", "permutation"),
    *("where", "clip", "maximum", "minimum", "min", "max", "abs", "sign"),
    *("ceil", "floor", "round", "rint", "trunc", "int", "float"),
)
"""An expression may call these functions. `vocabulary.py` finds the implementation of each by its name."""
MAX_LENGTH = 2000

_SYNTAX = (
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.keyword, ast.Name, ast.Load),
    *(ast.Constant, ast.Subscript, ast.Slice, ast.Tuple, ast.List, ast.operator, ast.unaryop, ast.boolop),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)


_OTHER_COMPARISONS = "in` or `is"


class _Members(ast.NodeTransformer):
    """This makes one name of `particles.mass`, which is how the manifest calls a member of a struct."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        whole = self.visit(node.value)
        return ast.Name(f"{whole.id}.{node.attr}", ast.Load()) if isinstance(whole, ast.Name) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        return node if isinstance(node.func, ast.Attribute) else self.generic_visit(node)


def no_attributes(attribute: str, expression: str) -> str:
    return f"attributes and methods such as .{attribute} are not allowed, in `{expression}`"


def parse(expression: str) -> ast.expr:
    """Return the expression's tree, which holds only listed syntax and functions. The text may span several lines."""
    if len(expression) > MAX_LENGTH:
        raise InputError(f"an expression may have {MAX_LENGTH} characters, and this has {len(expression)}")
    try:
        tree = ast.parse(" ".join(expression.splitlines()).strip(), mode="eval").body
        if "." in expression and any(isinstance(node, ast.Attribute) for node in ast.walk(tree)):
            tree = _Members().visit(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(
            f"cannot read `{expression}`: {getattr(error, 'msg', 'it is malformed or nested too deeply')}"
        ) from None
    nodes = list(ast.walk(tree))
    for node in nodes:
        if isinstance(node, ast.Attribute):
            raise InputError(no_attributes(node.attr, expression))
    for node in nodes:
        if not isinstance(node, _SYNTAX):
            raise InputError(f"`{ast.unparse(node) or _OTHER_COMPARISONS}` is not allowed, in `{expression}`")
        if isinstance(node, ast.Call) and (called := ast.unparse(node.func)) not in FUNCTION_NAMES:
            known = ", ".join(sorted(FUNCTION_NAMES))
            raise InputError(f"unknown function {called} in `{expression}`; there are {known}")
    return tree


def names(expression: str) -> set[str]:
    """Return the names of the buffers and scalars that the expression reads."""
    nodes = list(ast.walk(parse(expression)))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}
