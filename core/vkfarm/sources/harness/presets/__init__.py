"""Ready-made files of harnesses for well-known projects.

`NAME.toml` is a preset. `NAME.model.toml` is added when a model is named, and ends in the table that receives `MODEL`.
"""

from pathlib import Path

import tomli_w

from vkfarm.errors import InputError
from vkfarm.manifest.load import ExternalFile
from vkfarm.util.text import listed

MODELS = "models"
"""A preset looks for its model in the data folder of this name."""
_FOLDER = Path(__file__).parent


def preset(name: str, model: str | None = None) -> ExternalFile:
    """Return the preset's file of harnesses. `model` is a file's name within the workers' folder of models."""
    names = sorted(path.stem for path in _FOLDER.glob("*.toml") if not path.stem.endswith(".model"))
    if name not in names:
        raise InputError(f"there is no preset {name[:80]!r}: choose among {listed(names)}")
    text = (_FOLDER / f"{name}.toml").read_text(encoding="utf-8")
    if model is not None:
        if not (addition := _FOLDER / f"{name}.model.toml").exists():
            raise InputError(f"the preset {name} takes no --model")
        text += "\n" + addition.read_text(encoding="utf-8") + tomli_w.dumps({"MODEL": model})
    return ExternalFile(f"the preset {name}", text.encode())
