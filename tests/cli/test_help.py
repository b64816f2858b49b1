"""These tests check the help texts, shell completion and the manifest's schema."""

import json
import tomllib
from pathlib import Path

import jsonschema
import pytest
import typer.main
from typer.testing import CliRunner

from tests.docs.write_reference import commands
from tests.fixtures.farm import vkfarm
from vkfarm_cli.main import app

ROOT = Path(__file__).parents[2]


COMMANDS = dict(commands(typer.main.get_command(app)))


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example_and_is_in_the_manual(name):
    assert f"vkfarm {name}" in COMMANDS[name].help.partition("Example")[2]
    assert f"`{name}" in (ROOT / "docs/reference/commands.md").read_text()


def test_the_shell_completes_commands_and_options():
    def completions(words):
        place = str(len(words.split()) - 1)
        return vkfarm(_VKFARM_COMPLETE="complete_bash", COMP_WORDS=words, COMP_CWORD=place).out.split()

    assert completions("vkfarm comp") == ["compare"]
    assert completions("vkfarm compare --on") == ["--only"]


def test_the_schema_accepts_real_manifests_and_refuses_a_misspelt_key(tmp_path):
    assert CliRunner().invoke(app, ["init", str(tmp_path)]).exit_code == 0
    starter = (tmp_path / "vkfarm.toml").read_text()
    schema = json.loads((tmp_path / starter.split()[1]).read_text())
    assert schema == json.loads(CliRunner().invoke(app, ["schema"]).stdout)
    for manifest in (starter, (ROOT / "kernels/vkfarm.toml").read_text()):
        jsonschema.validate(tomllib.loads(manifest), schema)
    with pytest.raises(jsonschema.ValidationError, match="gruops"):
        jsonschema.validate(tomllib.loads(starter.replace("groups", "gruops")), schema)
