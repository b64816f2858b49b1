"""`make reference` writes the pages on commands, settings and manifest keys from the code's own descriptions."""

import ast
import importlib
import inspect
import itertools
import json
import re
from pathlib import Path

import typer.main

from vkfarm.manifest import schema
from vkfarm.settings import Variables
from vkfarm_cli.main import app

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "docs/reference"
NOTICE = "<!-- `make reference` writes this page. -->"
SETTING_GROUPS = {
    "core": "Everywhere",
    "cli": "Downloads",
    "coordinator": "The coordinator",
    "dashboard": "The dashboard",
    "worker": "Workers and local runs",
}
KEY_TABLES = {
    "Suite": schema.Manifest,
    "Kernel, variant or pass": schema.DispatchTable,
    "Kernel or variant": schema.Recipe,
    "Kernel only": schema.Kernel,
    "Variant only": schema.Variant,
    "Pass only": schema.PassTable,
    "Buffer": schema.BufferTable,
    "Override": schema.Override,
    "A kernel's override only": schema.KernelOverride,
    "Tune": schema.Tune,
    "Rule": schema.RuleTable,
    "Constant with a type": schema.Typed,
}


def commands(group, *path):
    for name, command in group.commands.items():
        if command.callback and not command.hidden:
            yield " ".join((*path, name)), command
        if hasattr(command, "commands"):
            yield from commands(command, *path, name)


def entry(name, description, default=None):
    shown = "" if default in (None, "", [], {}) else f" (`{default}`)"
    return f"- `{name}`{shown}: {' '.join(description.split())}"


def commands_page():
    """Describe each command once, and each option once, under the first command that has it."""
    yield "# Commands"
    yield (
        "`vkfarm COMMAND --help` has examples, and `vkfarm --install-completion` sets up your shell. An option is "
        "described under the first command that takes it, with its default in brackets."
    )
    described, plain = set(), []
    for name, command in commands(typer.main.get_command(app)):
        arguments, fresh, repeated = [], [], []
        for parameter in command.params:
            flag = parameter.opts[0]
            if parameter.param_type_name == "argument":
                arguments.append(parameter.metavar or f"[{parameter.name.upper()}...]")
            elif (flag, parameter.help) in described:
                repeated.append(flag)
            elif not parameter.hidden:
                described.add((flag, parameter.help))
                usage = parameter.get_help_record(typer.Context(command))[0].rpartition(", ")[2]
                usage = re.sub(r"<[^|]*>", parameter.name.upper(), usage)
                fresh.append(entry(usage, parameter.help, None if parameter.is_flag else parameter.default))
        usage, summary = " ".join([name, *arguments]), " ".join(command.help.partition("\n\n")[0].split())
        also = f" Also takes `{' '.join(repeated)}`." if repeated else ""
        if fresh:
            yield from (f"## `{usage}`", summary + also, "\n".join(fresh))
        else:
            plain.append(entry(usage, summary + also))
    yield from ("## Other commands", "\n".join(plain))


def docstrings(model):
    """Return the docstring under each field that the class itself declares."""
    body = ast.parse(inspect.getsource(model)).body[0].body
    return {
        field.target.id: following.value.value
        for field, following in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr)
    }


def setting_classes(package):
    for path in sorted((ROOT / package).glob("vkfarm*/**/*.py")):
        for name in re.findall(r"(?m)^class (\w+)\(Variables\)", path.read_text(encoding="utf-8")):
            module = ".".join(path.relative_to(ROOT / package).with_suffix("").parts).removesuffix(".__init__")
            yield getattr(importlib.import_module(module), name)


def settings_page():
    yield "# Settings"
    yield "These are environment variables, with defaults in brackets. `vkfarm worker` also reads `VKFARM_JOIN`."
    listed = set()
    for package, title in SETTING_GROUPS.items():
        entries = []
        for model in setting_classes(package):
            assert issubclass(model, Variables)
            described = docstrings(model)
            for name, field in model.model_fields.items():
                variable = f"{model.model_config['env_prefix']}{name}".upper()
                if variable not in listed:
                    assert name in described, f"{variable} needs a docstring"
                    listed.add(variable)
                    default = None if field.default_factory or field.default is False else field.default
                    entries.append(
                        entry(variable, described[name], f"{default:g}" if type(default) is float else default)
                    )
        yield from (f"## {title}", "\n".join(entries))


def keys_page():
    yield "# Manifest keys"
    yield "[The manifest](manifest.md) has examples and rules. Defaults are in brackets."
    for title, model in KEY_TABLES.items():
        entries = []
        for name, description in docstrings(model).items():
            default = model.model_fields[name].default
            is_plain = isinstance(default, str | float | list) and default not in ([], [{}])
            entries.append(entry(name, description, json.dumps(default) if is_plain or default is True else None))
        yield from (f"## {title}", "\n".join(entries))


def pages():
    writers = {"commands.md": commands_page, "settings.md": settings_page, "keys.md": keys_page}
    return {FOLDER / name: "\n\n".join([NOTICE, *writer()]) + "\n" for name, writer in writers.items()}


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
