"""The manifest's tables and keys. docs/manifest.md explains them."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from typing_extensions import TypeAliasType

from vkfarm.model import limits
from vkfarm.model.plan import DType
from vkfarm.util.text import shortened

_FLAG = re.compile(
    r"-O[0s]?|-g|-w|-Werror|-fshader-stage=comp(ute)?|--target-env=vulkan1\.[0-4]|--target-spv=spv1\.[0-6]"
    r"|-std=\d{3}(core|es)?|-fnan-clamp|-fpreserve-bindings|-fauto-bind-uniforms|-fauto-combined-image-sampler"
)
DEFINE_TEXT = re.compile(r"(?!.*/[*/])[^\x00-\x1f\x7f#\\]{0,2000}")
DEFINE_RULE = "a define is one line of at most 2000 characters, without #, \\ or a comment"


def _like(pattern: str | re.Pattern[str], rule: str) -> Callable[[Any], Any]:
    compiled = re.compile(pattern)

    def check(value: Any) -> Any:
        if isinstance(value, str) and not compiled.fullmatch(value):
            raise ValueError(f"{shortened(value)!r} is not allowed: {rule}")
        return value

    return check


Identifier = Annotated[
    str, AfterValidator(_like(r"[A-Za-z_][A-Za-z0-9_]{0,99}", "a name has letters, digits and _, and no digit first"))
]
Title = Annotated[str, AfterValidator(_like(r"\w[\w.+-]{0,99}", "a name has up to 100 letters, digits and _ . + -"))]
PathText = Annotated[
    str,
    AfterValidator(_like(r"[^\x00-\x1f]{1,1000}", "write a path with / or, if it has \\, in single quotes")),
    AfterValidator(lambda path: path.replace("\\", "/")),
]
Flag = Annotated[
    str, AfterValidator(_like(_FLAG, "see the manual for the flags; use `defines` for -D and `include` for -I"))
]
Requirement = Annotated[
    str, AfterValidator(_like(r"[\w:,]{1,100}", "name a feature, an extension or a cooperative-matrix shape"))
]
Integer = Annotated[int, Field(ge=-limits.INTEGER, le=limits.INTEGER)]
Expression = str | bool | Integer | float
Setting = Annotated[Expression, AfterValidator(_like(r"[^\x00-\x1f]{0,2000}", "text is one line"))]
CaseValue = Annotated[
    Expression, AfterValidator(_like(r"[^\x00-\x1f/,=]{0,100}", "text in a case is short and has no / , or ="))
]
Case = Annotated[dict[Identifier, CaseValue], Field(max_length=limits.NAMES)]
Fraction = Annotated[float, Field(gt=0, lt=1)]


class Table(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True, use_attribute_docstrings=True
    )


class Computed(Table):
    """A define that is worked out for each case and device."""

    value: Expression
    """The expression."""


class Typed(Table):
    """A constant with its type."""

    value: Expression | list[Expression]
    """An expression, or one for each component."""
    type: DType | Literal["bool"] | None = None
    """It must agree with the shader's."""


Define = Annotated[Expression, AfterValidator(_like(DEFINE_TEXT, DEFINE_RULE))] | Computed
Constant = TypeAliasType("Constant", "Expression | Typed | list[Constant]")
Constants = list[Constant] | Annotated[dict[str, Constant], Field(max_length=limits.NAMES)]
Defines = Annotated[dict[Identifier, Define], Field(max_length=limits.NAMES)]
Parameters = Annotated[dict[Identifier, Setting], Field(max_length=limits.NAMES)]


class BufferTable(Table):
    """A buffer or an image."""

    name: Identifier
    """What bindings and array expressions call it."""
    dtype: str | None = None
    """f16, f32, f64, i8, u8, i16, u16, i32, u32, i64 or u64, or an expression that gives one."""
    shape: Annotated[list[Expression], Field(min_length=1, max_length=16)] | None = None
    """Row-major. An image's is [height, width, channels] or [depth, height, width, channels]."""
    kind: Literal["storage", "uniform", "image", "host"] = "storage"
    """A host buffer is not bound, and only feeds array expressions."""
    output: bool = False
    """Checked after the run."""
    scratch: bool = False
    """Written and read by passes, and not checked."""
    zeroed: bool = False
    """Cleared before every repeat."""
    range: Annotated[list[Expression], Field(min_length=2, max_length=2)] | None = None
    """The lowest and highest of the random contents."""
    value: str | None = None
    """An array expression over earlier buffers, in place of random contents."""
    members: Constants | None = None
    """A uniform buffer's constants, in place of dtype and shape."""
    binding: Annotated[int, Field(ge=0, lt=1 << 16)] | None = None
    """Its binding number; by default, one more than the buffer's before it."""


class DispatchTable(Table):
    """The keys that a kernel, a variant and a pass share."""

    shader: PathText | None = None
    """The GLSL source."""
    spirv: PathText | None = None
    """A ready-made module, in place of shader."""
    defines: Defines = {}
    """A number, text taken as it is, "" for an empty define, or { value = "EXPRESSION" }."""
    push_constants: Constants = []
    """A list by position, or a table by the shader's own names."""
    spec_constants: Constants = []
    """A list by constant_id, or a table by the shader's own names or ids."""
    groups: Annotated[list[Expression], Field(min_length=1, max_length=3)] | None = None
    """How many workgroups to dispatch in x, y and z."""
    subgroup_size: Expression = 0
    """A fixed subgroup size; 0 leaves it to the driver."""
    full_subgroups: bool = False
    """Require that every subgroup is full."""


class PassTable(DispatchTable):
    """One of several dispatches."""

    bindings: Annotated[list[Identifier], Field(max_length=limits.BUFFERS)] | None = None
    """Buffer names in binding order; by default, all the kernel's."""
    timed: bool = True
    """Whether the pass counts towards the time."""


class Override(Table):
    """Parameters and defines for some cases or devices."""

    when: Expression = True
    """Where it applies."""
    parameters: Parameters = {}
    """Parameters to set."""
    defines: Defines = {}
    """Defines to set."""


class KernelOverride(Override):
    """A choice of variant, parameters and defines for some cases or devices."""

    variant: Title | None = None
    """The variant that is the default here, and the only one that this override reaches."""


class Recipe(DispatchTable):
    """The keys that a kernel and a variant share."""

    include: Annotated[list[PathText], Field(max_length=limits.INCLUDE_FOLDERS)] = []
    """Include folders."""
    flags: Annotated[list[Flag], Field(max_length=16)] = ["-O"]
    """Flags for glslc."""
    target: Literal["vulkan1.0", "vulkan1.1", "vulkan1.2", "vulkan1.3", "vulkan1.4"] = "vulkan1.1"
    """The target environment."""
    api: Literal["vulkan1.1", "vulkan1.2", "vulkan1.3", "vulkan1.4"] = "vulkan1.1"
    """The version that the kernel's real program declares to the driver, whose compiler may go by it."""
    parameters: Parameters = {}
    """Named numbers or text for expressions. A case's own value wins."""
    values: Annotated[dict[Identifier, Expression], Field(max_length=limits.NAMES)] = {}
    """Named expressions, which may use each other."""
    buffers: Annotated[list[BufferTable], Field(max_length=limits.BUFFERS)] = []
    """The buffers and images of set 0, in binding order."""
    passes: Annotated[list[PassTable], Field(max_length=limits.PASSES)] = []
    """Several dispatches, in order."""
    requires: Annotated[list[Requirement], Field(max_length=64)] = []
    """Features, extensions and cooperative-matrix shapes beyond those that the module declares."""
    robust: bool = False
    """Enable robust buffer access."""
    reference: str | dict[Identifier, str] = {}
    """The expected output as an array expression, or a table of them by output."""
    tolerance: Expression | None = None
    """The error allowed, as a share of |expected| + rms(expected). By default it follows the data types."""
    flops: Expression | None = None
    """Floating-point operations in one run, for throughput."""
    bytes: Expression | None = None
    """Bytes moved in one run, for throughput."""
    cache: Literal["warm", "cold"] = "warm"
    """Whether the device's caches are emptied before each timing."""
    threshold: Fraction | None = None
    """The smallest change that matters on a GPU."""
    software_threshold: Fraction | None = None
    """The smallest change that matters on a software device."""
    when: Expression = True
    """The cases and devices that it serves."""


class Variant(Recipe):
    """One way to compute a kernel."""

    overrides: Annotated[list[Override], Field(max_length=limits.OVERRIDES)] = []
    """Applied in order, before the kernel's."""


class Tune(Table):
    """What the tuner may vary."""

    variant: Title | None = None
    """The variant to tune; by default, the one selected for the case and device."""
    parameters: Annotated[dict[Identifier, Annotated[list[Setting], Field(min_length=1)]], Field(min_length=1)]
    """The values to try for each parameter."""
    constraints: list[str] = []
    """Conditions that a configuration must meet."""


class Kernel(Recipe):
    """An operation, with the ways to compute it and the problems to try."""

    cases: Annotated[list[Case], Field(min_length=1)] = [{}]
    """The problems: dimensions and data types."""
    software_cases: list[Case] | None = None
    """The problems for software devices, in place of cases."""
    variants: Annotated[dict[Title, Variant], Field(max_length=limits.VARIANTS)] = {}
    """The ways to compute it, by name."""
    default: Title | None = None
    """The variant that is followed across commits; else the first."""
    overrides: Annotated[list[KernelOverride], Field(max_length=limits.OVERRIDES)] = []
    """Applied in order; the last wins."""
    tune: Tune | None = None
    """What the tuner may vary."""


class Manifest(Table):
    """A suite of Vulkan compute kernels for vkfarm."""

    threshold: Fraction = 0.01
    """The smallest change that matters on a GPU."""
    software_threshold: Fraction = 0.1
    """The smallest change that matters on a software device."""
    watch: Annotated[list[PathText], Field(max_length=1000)] = []
    """Globs from the repository's root. A changed file that matches and that no benchmark reads is reported."""
    kernels: dict[Title, Kernel] = {}
    """The kernels, by name."""


def json_schema() -> dict[str, Any]:
    """For editors that complete and check TOML."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Manifest.model_json_schema()}
