"""Parent and child exchange these messages: a line of JSON for each request, and one for its reply."""

from typing import Literal, get_args

from pydantic import ConfigDict

from vkfarm.model.job import EngineName
from vkfarm.model.plan import Expectation, Plan
from vkfarm.model.record import Record
from vkfarm.model.result import Samples, Verdict
from vkfarm_worker.sensors.base import SensorReading

BASELINE_IS_WRONG = "baseline"
"""A fault has this `way` if a check's two plans differ and the reference agrees with the first."""


class ChildFault(Record):
    kind: Literal["wrong", "hang", "crash", "error", "invalid", "unsupported", "unusable"]
    """`error` is the driver's fault and `invalid` the suite's. `unusable` is the device's, and no plan's."""
    text: str
    log: str = ""
    way: str = ""
    """This says how an output is wrong."""
    arm: int = 0
    """This is the index, among the request's plans, of the one that was on the device."""


class Done(Record):
    pass


class InputDraw(Record):
    """A draw says how the random inputs are made. By default they are uniform, and wide integers are small."""

    edges: bool = False
    """Zeros and the ends of the ranges are strewn among them."""
    packed: frozenset[str] = frozenset()
    numbers: frozenset[str] = frozenset()
    floats: frozenset[str] = frozenset()
    """These integer buffers use their full width: as bits, as numbers of any size, or as the bits of finite floats."""
    converted: frozenset[str] = frozenset()
    """These small integers become floats, and their edge values include one that half precision cannot hold."""


class PlanSet(Record):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    plans: tuple[Plan, ...]
    modules: dict[str, bytes] = {}
    engine: EngineName | None
    base: Plan | None = None
    """Base's code decides the inputs and the precision that is expected, even if base itself cannot run."""
    inputs: InputDraw | None = None
    """The first check chooses the draw, which all later requests repeat."""


class ChooseRequest(PlanSet):
    """Choose the engine that is to run these plans."""


class Chosen(Record):
    engine: EngineName
    refusals: tuple[str, ...]


class Accuracy(Record):
    """An output's errors against its reference are shares of |expected| + rms(expected), as a `tolerance` is."""

    largest: float
    typical: float


class CheckRequest(PlanSet):
    """Check the first plan. A second one is the baseline: it has passed, and stands in for a missing reference."""

    baseline_name: str = ""
    base_accuracy: dict[str, Accuracy] = {}


class Pace(Record):
    """A pace is the time of one repeat, by each clock."""

    device_us: float
    host_us: float


class Findings(Record):
    """The check of a plan that passed found these things."""

    notes: tuple[str, ...] = ()
    inputs: InputDraw = InputDraw()
    accuracy: dict[str, Accuracy] = {}
    fingerprint: int = 0
    """This is a checksum of the outputs."""
    carried_state: str = ""
    """If a repeat differs from the first run unless all buffers are restored, this says how."""


class Checked(Findings):
    pace: Pace
    statistics: dict[str, float] = {}


class ReplicateSeries(Record):
    """A series holds the replicates that have been taken either to find a change or to confirm it."""

    replicates: tuple[tuple[Samples, ...], ...] = ()
    """This holds each plan's times, paired with those of the first plan."""
    repeats: tuple[int, ...] = ()
    rounds: int = 0
    placements: int = 1
    """Each replicate loads the plans afresh this many times, and takes `rounds` rounds each time."""
    readings: tuple[SensorReading, ...] = ()
    """There is one reading for each replicate that was kept."""
    discarded: tuple[SensorReading, ...] = ()
    """There is one reading for each replicate that was retaken."""
    process: int = 0


class SampleRequest(PlanSet):
    """Take replicates until the rule decides or `seconds` have passed."""

    paces: tuple[Pace, ...]
    fingerprints: tuple[int, ...] = ()
    ranking: bool
    threshold: float
    comparisons: int
    seconds: float
    series: ReplicateSeries = ReplicateSeries()
    """The child adds to this series."""
    to_confirm: ReplicateSeries | None = None
    replicates: int | None = None
    """If it is set, the child takes exactly this many, whatever the rule says."""


class ArmTiming(Record):
    verdict: Verdict
    head_us: float
    base_us: float | None = None
    change: float | None = None
    interval: tuple[float, float] | None = None


class Sampled(Record):
    series: ReplicateSeries
    timings: tuple[ArmTiming, ...]
    wants: Literal["nothing", "time", "confirmation"]


class DispatchRequest(PlanSet):
    """Run every pass one time."""


class ReproduceRequest(PlanSet):
    """Does the plan, which replays part of a recording, leave what is expected of it?"""

    expectations: tuple[Expectation, ...]
    numerically: bool = False
    """Whether to measure the error of its numbers. Otherwise it is run again, to see whether it drifts or varies."""
    guarded: bool = False
    """Whether to look for writes past the ends of its outputs."""


class RerunRequest(PlanSet):
    """Do the first two plans leave the same numbers once each has run twice?"""

    places: tuple[tuple[Expectation, ...], tuple[Expectation, ...]]
    """These say where each plan leaves them. Their contents do not matter."""


class Reproduced(Record):
    total: int
    differing: int
    """The number of bytes that are not as expected."""
    spread: int = 0
    """The most bytes in which two runs of the plan differ, if it missed."""
    error: float = 0
    """The relative error, if the comparison was numerical."""
    words_differ: bool = False
    """An output that is not of floats differs, if only in its order."""
    drifts: bool = False
    """Whether a second run, on what the first left, gave other outputs."""
    strays: bool = False
    """Whether it wrote past the end of an output."""


class CompileRequest(PlanSet):
    """What does the driver's compiler say of the plan's pipelines?"""


class Compiled(Record):
    statistics: dict[str, float]


class WarmUpRequest(Record):
    """Create ahead what most plans need, without giving the device any work."""


class ReleaseRequest(Record):
    """Drop the inputs and references that are held."""


UntimedRequest = ReproduceRequest | RerunRequest | CompileRequest
"""Nothing in these depends on the clock, so several children may serve them on one device at once."""
ChildRequest = (
    ChooseRequest | CheckRequest | SampleRequest | DispatchRequest | UntimedRequest | WarmUpRequest | ReleaseRequest
)
ChildReply = Chosen | Checked | Sampled | Reproduced | Compiled | Done | ChildFault
MESSAGES: dict[str, type[Record]] = {kind.__name__: kind for kind in get_args(ChildRequest | ChildReply)}


class ChildFaultError(Exception):
    """This carries a fault to the code that turns it into a reply or a result. It never leaves this package."""

    def __init__(self, fault: ChildFault) -> None:
        super().__init__(fault.text)
        self.fault = fault


def encode(message: ChildRequest | ChildReply) -> bytes:
    return f"{type(message).__name__} {message.model_dump_json()}\n".encode()


def decode(line: bytes) -> Record:
    name, _, body = line.partition(b" ")
    return MESSAGES[name.decode()].model_validate_json(body)
