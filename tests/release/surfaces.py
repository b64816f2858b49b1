"""Lists the names that today's code offers to users' programs, in the form of `data/interface.json`."""

import ast
import importlib
import re
import tomllib
from pathlib import Path

import typer.main
from pydantic_settings import BaseSettings

from tests.fixtures.farm import api, vkfarm
from tests.release.restoring import RUNS

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def commands():
    """List each command, with each spelling of its options and the places of its arguments."""

    def walk(command, path):
        yield path
        arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
        yield from (f"{path} ARGUMENT{place + 1}" for place in range(len(arguments)))
        for option in (parameter for parameter in command.params if parameter not in arguments):
            for spelling in (*option.opts, *option.secondary_opts):
                yield f"{path} {spelling}{'' if option.is_flag else ' VALUE'}{'...' * option.multiple}"
        for name, child in getattr(command, "commands", {}).items():
            yield from walk(child, f"{path} {name}")

    module = importlib.import_module("vkfarm_cli.main")
    return set(walk(typer.main.get_command(module.app), "vkfarm"))


def settings():
    """List the fields of the settings classes, and the variables that the source names in a call or as a key."""
    names = set()
    for package in (ROOT / path for path in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]):
        for path in package.rglob("*.py"):
            source = path.read_text()
            if re.search(r"^class \w+\(.*(Settings|Variables)", source, re.MULTILINE):
                parts = path.relative_to(package.parent).with_suffix("").parts
                module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
                for group in vars(module).values():
                    if isinstance(group, type) and BaseSettings in group.__mro__:
                        names |= {f"{group.model_config['env_prefix']}{name}".upper() for name in group.model_fields}
            for node in ast.walk(ast.parse(source)) if "VKFARM_" in source else ():
                given = node.args if isinstance(node, ast.Call) else node.keys if isinstance(node, ast.Dict) else ()
                names |= {part.value for part in given if isinstance(part, ast.Constant)}
    return {name for name in names if re.fullmatch(r"VKFARM_\w+", str(name))}


def manifest_keys():
    """List the path of each key in `vkfarm schema`, and the words that a key may be set to."""
    schema = vkfarm("schema").json

    def walk(node, path, within=()):
        if (reference := node.get("$ref")) and reference not in within:
            yield from walk(schema["$defs"][reference.rpartition("/")[2]], path, (*within, reference))
        yield from (f"{path} = {word}" for word in node.get("enum", ()))
        for key, child in node.get("properties", {}).items():
            yield f"{path}.{key}"
            yield from walk(child, f"{path}.{key}", within)
        inner = [node.get("items"), node.get("additionalProperties"), *node.get("patternProperties", {}).values()]
        for child in (*inner, *node.get("anyOf", ()), *node.get("oneOf", ()), *node.get("allOf", ())):
            if isinstance(child, dict):
                yield from walk(child, path, within)

    return {path.removeprefix(".") for path in walk(schema, "")}


def metrics(farm):
    """List each metric with each of its labels."""
    samples = re.findall(r"^(\w+)\{(.*)\}", api(farm).get("/metrics").text, re.MULTILINE)
    return {f"{name} {label}" for name, labels in samples for label in re.findall(r'(\w+)="', labels)}


def answer_keys(farm):
    """Call routes with every documented key of their requests, and list the keys of their answers."""
    client, found = api(farm), set()

    def keys(value, path):
        for item in value if isinstance(value, list) else ():
            yield from keys(item, path)
        for key, item in value.items() if isinstance(value, dict) else ():
            yield f"{path}{key}"
            if key not in ("bundle", "capabilities", "calibration"):
                yield from keys(item, f"{path}{key}.")

    def call(method, path, body=None):
        response = client.request(method, path, json=body)
        assert response.is_success, response.text
        route = re.sub(r"\d+", "RUN", path.partition("?")[0])
        found.update(keys(response.json(), f"{method} {route} {response.status_code} "))
        return response.json()

    slower = farm.figures["runs"][str(RUNS["slower"])]
    repo = {"name": "keys", "url": str(farm.folder / "kernels"), "main_branch": "main", "suite": "vkfarm.toml"}
    call("POST", "/api/repos", repo | {"manifest": None, "github": "", "poll": False, "trusted": []})
    selection = {"only": ["nothing"], "devices": ["no device"], "all": False, "engine": None, "cache": None}
    request = {"repo": "keys", "commit": slower["head"], "selection": selection}
    call("POST", "/api/runs", request | {"base": None, "target": "main", "patch": None, "kind": "compare"})
    call("POST", "/api/tunings", request | {"budget": 1, "fresh": True})
    call("POST", "/api/bisections", request | {"base": slower["base"]})
    call("POST", "/api/ranges", request | {"base": slower["base"]})
    call("POST", "/api/acceptances", {"repo": "kernels", "commit": slower["head"], "author": "A", "reason": "Needed"})
    call("POST", "/api/imports?repo=kernels", call("GET", f"/api/runs/{RUNS['faster']}/file"))
    call("POST", "/api/prune", {"seconds": 10**9, "dry_run": True})
    call("GET", f"/api/sides?repo=kernels&commit={slower['head']}&base={slower['base']}")
    call("GET", f"/api/runs/{RUNS['slower']}/sources")
    call("GET", "/api/harnesses?repo=program")
    call("GET", "/api/devices")
    return found
