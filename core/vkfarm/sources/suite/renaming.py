"""Giving a layout's buffers and scalars other names."""

import ast
from collections.abc import Mapping

from vkfarm.arrays import syntax
from vkfarm.manifest.validate import array_names
from vkfarm.model.plan import Check
from vkfarm.sources.suite.layout import Layout


def renamed(layout: Layout, names: Mapping[str, str]) -> Layout:
    if not names:
        return layout
    buffers = tuple(
        each.model_copy(
            update={"name": names.get(each.name, each.name), "value": each.value and _expression(each.value, names)}
        )
        for each in layout.buffers
    )
    expected = {names.get(name, name): _expression(text, names) for name, text in layout.check.references.items()}
    values = {names.get(name, name): value for name, value in layout.values.items()}
    return Layout(buffers, Check(references=expected, tolerance=layout.check.tolerance), values)


def _expression(expression: str, names: Mapping[str, str]) -> str:
    if not names.keys() & array_names(expression):
        return expression
    tree = syntax.parse(expression)
    functions = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node not in functions:
            node.id = names.get(node.id, node.id)
    return ast.unparse(tree)
