"""These models define the manifest's tables and keys, which docs/reference/manifest.md explains.

Their docstrings are the descriptions in the JSON schema.
"""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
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


def _matching(pattern: str | re.Pattern[str], rule: str) -> Callable[[Any], Any]:
    compiled = re.compile(pattern)

    def check(value: Any) -> Any:
        if isinstance(value, str) and not compiled.fullmatch(value):
            raise ValueError(f"{shortened(value)!r} is not allowed: {rule}")
        return value

    return check


def _with_dotted_names(value: Any) -> Any:
    """Read `p.age = ...`, which TOML makes a table of, as the name "p.age"."""
    if not isinstance(value, dict):
        return value
    flat: dict[str, Any] = {}
    for name, inner in value.items():
        members = _with_dotted_names(inner)
        is_table = isinstance(members, dict) and members
        flat |= {f"{name}.{member}": text for member, text in members.items()} if is_table else {name: inner}
    return flat


Identifier = Annotated[
    str,
    AfterValidator(_matching(r"[A-Za-z_][A-Za-z0-9_]{0,99}", "a name has letters, digits and _, and no digit first")),
]
BufferName = Annotated[
    str,
    AfterValidator(
        _matching(
            r"(?a)[A-Za-z_]\w{0,99}(\.[A-Za-z_]\w{0,99}){0,8}",
            "a name has letters, digits and _, and no digit first; a struct's member follows a dot",
        )
    ),
]
DefineName = Annotated[
    str,
    AfterValidator(
        _matching(
            r"(?a)[A-Za-z_]\w{0,99}(\([\w, ]{0,200}\))?",
            "a name has letters, digits and _, and no digit first; parameters may follow, as in F(a, b)",
        )
    ),
]
BindingName = Annotated[
    str,
    AfterValidator(
        _matching(r"(?a)(\d{1,4}|[A-Za-z_]\w{0,99})(\[\d{1,3}\])?", "give a number or a name, perhaps with an [index]")
    ),
]
BindingPlace = Annotated[int, Field(ge=0, lt=1 << 16)] | BindingName
Title = Annotated[
    str, AfterValidator(_matching(r"\w[\w.+-]{0,99}", "a name has up to 100 letters, digits and _ . + -"))
]
PathText = Annotated[
    str,
    AfterValidator(_matching(r"(?s).+", "a path cannot be empty")),
    AfterValidator(_matching(r"[^\x00-\x1f]{1,1000}", "write a path with / or, if it has \\, in single quotes")),
    AfterValidator(lambda path: path.replace("\\", "/")),
]
Flag = Annotated[
    str, AfterValidator(_matching(_FLAG, "see the manual for the flags; use `defines` for -D and `include` for -I"))
]
Requirement = Annotated[
    str, AfterValidator(_matching(r"[\w:,]{1,100}", "name a feature, an extension or a cooperative-matrix shape"))
]
Integer = Annotated[int, Field(ge=-limits.INTEGER, le=limits.INTEGER)]
ScalarExpression = str | bool | Integer | float
Setting = Annotated[ScalarExpression, AfterValidator(_matching(r"[^\x00-\x1f]{0,2000}", "text is one line"))]
CaseValue = Annotated[
    ScalarExpression,
    AfterValidator(_matching(r"[^\x00-\x1f/,=]{0,100}", "text in a case is short and has no / , or =")),
]
Case = Annotated[dict[Identifier, CaseValue], Field(max_length=limits.NAMES)]
Fraction = Annotated[float, Field(gt=0, lt=1)]


class Table(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True, use_attribute_docstrings=True
    )


class Computed(Table):
    """This define is evaluated for each case and device."""

    value: ScalarExpression
    """This expression gives the define."""


class Typed(Table):
    """This constant states its type."""

    value: ScalarExpression | list[ScalarExpression]
    """The value is an expression, or one for each component."""
    type: DType | Literal["bool"] | None = None
    """The type must agree with the shader's."""


Define = Annotated[ScalarExpression, AfterValidator(_matching(DEFINE_TEXT, DEFINE_RULE))] | Computed
Constant = TypeAliasType("Constant", "ScalarExpression | Typed | list[Constant]")
Constants = list[Constant] | Annotated[dict[str, Constant], Field(max_length=limits.NAMES)]
Defines = Annotated[dict[DefineName, Define], Field(max_length=limits.NAMES)]
Parameters = Annotated[dict[Identifier, Setting], Field(max_length=limits.NAMES)]


class BufferTable(Table):
    """This table describes a buffer or an image."""

    name: BufferName
    """Bindings and array expressions use this name. "particles.mass" is the member mass of a buffer of structs."""
    dtype: str | None = None
    """The type is a float (f16, f32, f64, bf16, f8e4m3, f8e5m2), an integer (i8 to u64), one of ggml's blocks such as
    q4_K, or an expression that gives one.
    """
    shape: Annotated[list[ScalarExpression], Field(min_length=1, max_length=16)] | None = None
    """The shape is row-major. An image's is [height, width, channels] or [depth, height, width, channels]."""
    kind: Literal["storage", "uniform", "image", "texel", "host"] = "storage"
    """A texel buffer's last axis is its channels. A host buffer is not bound, and only feeds array expressions."""
    output: bool = False
    """An output is checked after the run."""
    scratch: bool = False
    """A scratch buffer is written and read by passes, and is not checked."""
    zeroed: bool = False
    """A zeroed buffer is cleared before every repeat."""
    range: Annotated[list[ScalarExpression], Field(min_length=2, max_length=2)] | None = None
    """The random contents lie between these two values."""
    value: str | None = None
    """This array expression over earlier buffers gives the contents, in place of random ones."""
    indexes: BufferName | None = None
    """The random contents are indices along the first axis of this other buffer."""
    unordered: bool = False
    """The rows of this output may come in any order."""
    partial: bool = False
    """The kernel writes only part of this output. The rest counts as zeros, and its reference may end early."""
    reinterpret: bool = False
    """The shader is meant to read these bits as another type than dtype."""
    members: Constants | None = None
    """A uniform buffer may list its constants here, in place of dtype and shape."""
    binding: BindingPlace | Annotated[list[BindingPlace], Field(max_length=limits.BUFFERS)] | None = None
    """Give a number or the shader's own name, "name[1]" for one of an array, or a list. By default, the next number."""
    set: Annotated[int, Field(ge=0, lt=32)] | None = None
    """A numbered binding is in this descriptor set; by default, that of the buffer before it."""

    @property
    def whole(self) -> str:
        """Return the name of the buffer that a shader gets, of which this may be one member."""
        return self.name.partition(".")[0]

    @property
    def member(self) -> str:
        return self.name.partition(".")[2]


class DispatchTable(Table):
    """A kernel, a variant and a pass share these keys."""

    shader: PathText | None = None
    """This is the path of the source: HLSL if it ends in .hlsl, Slang in .slang, and otherwise GLSL."""
    spirv: PathText | None = None
    """This is the path of a ready-made module, in place of shader."""
    entry: Identifier | None = None
    """This is the entry point; by default, main or the only one."""
    defines: Defines = {}
    """A define is a number, text taken as it is, "" for an empty define, or { value = "EXPRESSION" }."""
    push_constants: Constants = []
    """Give a list by position, or a table by the shader's own names."""
    spec_constants: Constants = []
    """Give a list by constant_id, or a table by the shader's own names or ids."""
    groups: Annotated[list[ScalarExpression], Field(min_length=1, max_length=3)] | None = None
    """This many workgroups are dispatched in x, y and z."""
    indirect: Identifier | None = None
    """The device reads the grid from the first three numbers of this buffer, in place of groups."""
    subgroup_size: ScalarExpression = 0
    """This fixes the subgroup size; 0 leaves it to the driver."""
    full_subgroups: bool = False
    """Require that every subgroup is full."""


class PassTable(DispatchTable):
    """A pass is one of several dispatches."""

    bindings: Annotated[list[Identifier] | dict[BindingName, Identifier], Field(max_length=limits.BUFFERS)] | None = (
        None
    )
    """The pass binds these buffers, in order or by the shader's own names; by default, all the kernel's."""
    timed: bool = True
    """Only a timed pass counts towards the time."""
    when: ScalarExpression = True
    """The pass runs for the cases, devices and parameters for which this is true."""


class Override(Table):
    """An override sets parameters and defines for some cases or devices."""

    when: ScalarExpression = True
    """The override applies where this is true."""
    parameters: Parameters = {}
    """The override sets these parameters."""
    defines: Defines = {}
    """The override sets these defines."""


class KernelOverride(Override):
    """A kernel's override chooses the variant, parameters and defines for some cases or devices."""

    variant: Title | None = None
    """This variant becomes the default, and the override reaches no other."""


class Recipe(DispatchTable):
    """A kernel and a variant share these keys."""

    include: Annotated[list[PathText], Field(max_length=limits.INCLUDE_FOLDERS)] = []
    """These folders are searched for includes."""
    flags: Annotated[list[Flag], Field(max_length=16)] = ["-O"]
    """These flags are passed to glslc."""
    target: Literal["vulkan1.0", "vulkan1.1", "vulkan1.2", "vulkan1.3", "vulkan1.4"] = "vulkan1.1"
    """The shader is compiled for this environment."""
    api: Literal["vulkan1.1", "vulkan1.2", "vulkan1.3", "vulkan1.4"] = "vulkan1.1"
    """The kernel's real program declares this version to the driver, whose compiler may go by it."""
    parameters: Parameters = {}
    """Parameters are named numbers or text for expressions. A case's own value wins."""
    values: Annotated[dict[Identifier, ScalarExpression], Field(max_length=limits.NAMES)] = {}
    """Values are named expressions, which may use each other."""
    buffers: Annotated[list[BufferTable], Field(max_length=limits.BUFFERS)] = []
    """These are the buffers and images, in binding order."""
    passes: Annotated[list[PassTable], Field(max_length=limits.PASSES)] = []
    """These dispatches run in order."""
    requires: Annotated[list[Requirement], Field(max_length=64)] = []
    """The device needs these features, extensions and cooperative-matrix shapes, besides the module's own."""
    robust: bool = False
    """Enable robust buffer access."""
    reference: Annotated[str | dict[BufferName, str], BeforeValidator(_with_dotted_names)] = {}
    """This array expression gives the expected output. With several outputs, give a table of them."""
    tolerance: ScalarExpression | None = None
    """This error is allowed, as a share of |expected| + rms(expected). By default each element has its own."""
    nmse: ScalarExpression | None = None
    """This normalised mean squared error is allowed. Without a tolerance, no element is then judged alone."""
    flops: ScalarExpression | None = None
    """One run does this many floating-point operations, which gives its throughput."""
    bytes: ScalarExpression | None = None
    """One run moves this many bytes, which gives its throughput."""
    cache: Literal["warm", "cold"] = "warm"
    """With "cold", the device's caches are emptied before each timing."""
    threshold: Fraction | None = None
    """This is the smallest change that matters on a GPU."""
    software_threshold: Fraction | None = None
    """This is the smallest change that matters on a software device."""
    when: ScalarExpression = True
    """It serves the cases and devices for which this is true."""


class Variant(Recipe):
    """A variant is one way to compute a kernel."""

    overrides: Annotated[list[Override], Field(max_length=limits.OVERRIDES)] = []
    """These overrides are applied in order, before the kernel's."""


class Tune(Table):
    """This table says what the tuner may vary."""

    variant: Title | None = None
    """This variant is tuned; by default, the one selected for the case and device."""
    parameters: Annotated[dict[Identifier, Annotated[list[Setting], Field(min_length=1)]], Field(min_length=1)]
    """The tuner tries these values for each parameter."""
    constraints: list[str] = []
    """A configuration must meet these conditions."""


class RuleTable(Table):
    """This table says what `vkfarm tune --rule` learns from."""

    cases: list[Case] = []
    """The rule is learnt from these cases as well as the kernel's. They are not benchmarks."""
    shortlist_cases: list[Case] = []
    """These cases count too, but are not searched: only the best configurations of the others are timed on them."""
    features: Annotated[list[str], Field(max_length=32)] = []
    """The rule may test these expressions; by default, the names that the cases set and their products."""


class Kernel(Recipe):
    """A kernel is an operation, with the variants that compute it and the cases to try."""

    cases: Annotated[list[Case], Field(min_length=1)] = [{}]
    """Each case gives the dimensions and data types of one problem."""
    software_cases: list[Case] | None = None
    """Software devices run these cases instead."""
    variants: Annotated[dict[Title, Variant], Field(max_length=limits.VARIANTS)] = {}
    """These are the ways to compute the kernel, by name."""
    default: Title | None = None
    """This variant is followed across commits; by default, the first."""
    overrides: Annotated[list[KernelOverride], Field(max_length=limits.OVERRIDES)] = []
    """These overrides are applied in order, and the last wins."""
    tune: Tune | Annotated[list[Tune], Field(max_length=limits.TUNE_TABLES)] | None = None
    """This table says what the tuner may vary. With several, it chooses among them all."""
    base: Recipe | None = None
    """When this manifest serves both base and head, base takes these keys over the kernel's."""
    rule: RuleTable = RuleTable()
    """This table has further cases, and the features, for `vkfarm tune --rule`."""

    @property
    def all_cases(self) -> list[Case]:
        return [*self.cases, *self.rule.cases, *self.rule.shortlist_cases, *(self.software_cases or ())]

    @property
    def tune_tables(self) -> list[Tune]:
        return [self.tune] if isinstance(self.tune, Tune) else self.tune or []


class Manifest(Table):
    """A manifest describes a suite of Vulkan compute kernels for vkfarm."""

    threshold: Fraction = 0.01
    """This is the smallest change that matters on a GPU."""
    software_threshold: Fraction = 0.1
    """This is the smallest change that matters on a software device."""
    watch: Annotated[list[PathText], Field(max_length=1000)] = []
    """A changed file that matches one of these globs, from the repository's root, is reported if no benchmark reads it.
    """
    kernels: dict[Title, Kernel] = {}
    """These are the kernels, by name."""


def json_schema() -> dict[str, Any]:
    """Return the schema for editors that complete and check TOML."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Manifest.model_json_schema()}
