"""A shader's language follows from its file's extension. Each module here adds languages that share a compiler."""

import posixpath

from vkfarm.errors import BenchmarkError
from vkfarm.shaders.languages.base import Language
from vkfarm.shaders.languages.glslc import Glsl, Hlsl
from vkfarm.shaders.languages.slang import Slang

_GLSL = Glsl()
_LANGUAGES = {language.suffix: language for language in (_GLSL, Hlsl(), Slang())}
_WITHOUT_COMPILER = {".wgsl": "WGSL", ".metal": "Metal", ".cl": "OpenCL C", ".cu": "CUDA"}


def language_of(path: str) -> Language:
    """Return the language of a file. It is GLSL unless the extension is another language's."""
    suffix = posixpath.splitext(path)[1].lower()
    if suffix in _WITHOUT_COMPILER:
        raise BenchmarkError(
            f"{path}: vkfarm has no compiler for {_WITHOUT_COMPILER[suffix]}; "
            "`vkfarm record` takes it from your program as it runs on Vulkan, or give a compiled module in `spirv`"
        )
    return _LANGUAGES.get(suffix, _GLSL)
