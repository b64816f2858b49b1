"""Devices, and the pools that they form."""

from vkfarm.model.record import Record, digest

UNKNOWN = "unknown"
"""The vendor or name of a device that imported output does not identify."""


class Capabilities(Record):
    """What a plan may ask of a device. Features, extensions and limits go by Vulkan's own names."""

    api_version: tuple[int, int] = (1, 1)
    subgroup_size: int = 0
    subgroup_sizes: tuple[int, ...] = ()
    """The sizes that a compute pipeline may require."""
    subgroup_operations: tuple[str, ...] = ()
    """The names are among basic, vote, arithmetic, ballot, shuffle, shuffle_relative, clustered and quad."""
    cores: int = 0
    """The number of multiprocessors or compute units, or 0 where the driver does not say."""
    units: str = ""
    """The size of a chip whose name is shared by chips of other sizes, such as `96 EUs`."""
    extensions: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    """The features that the device has and the `vulkan` engine can enable, such as `shaderFloat16`."""
    limits: dict[str, int] = {}
    """The limits, such as `maxComputeSharedMemorySize`. Arrays are spread out: `maxComputeWorkGroupCount[0]`."""
    cooperative_matrices: tuple[str, ...] = ()
    """The subgroup-scope shapes, as MxNxK and the types of A, B, C and the result: `16x16x16:f16,f16,f32,f32`."""


class DeviceSummary(Record):
    """A pool as a JSON report describes it."""

    vendor: str
    name: str
    driver: str
    software: bool = False

    @property
    def label(self) -> str:
        return _label(self.name, self.software)


def _label(name: str, software: bool) -> str:
    return f"{name} [software]" if software else name


class Pool(Record):
    """The devices of one model, driver and operating system, any of which may take a job."""

    vendor: str
    name: str
    driver: str
    os: str
    software: bool = False
    capabilities: Capabilities = Capabilities()

    @property
    def key(self) -> str:
        identity = (self.vendor, self.name, self.driver, self.os, str(self.capabilities.subgroup_size))
        return digest("\0".join((*identity, *filter(None, [self.capabilities.units]))).encode())[:16]

    @property
    def label(self) -> str:
        """Return the device's name, in a form that never lets a software device pass for a GPU."""
        units = self.capabilities.units
        return _label(f"{self.name} ({units})" if units else self.name, self.software)

    @property
    def summary(self) -> DeviceSummary:
        return DeviceSummary(vendor=self.vendor, name=self.name, driver=self.driver, software=self.software)

    def matches(self, text: str) -> bool:
        """Return whether `--device TEXT` selects this pool."""
        return text == self.key or text.casefold() in f"{self.vendor} {self.label} {self.driver}".casefold()


class Device(Record):
    """One GPU on one host, with one driver."""

    pool: Pool
    host: str
    slot: str
    """The hardware's name within its host, whatever the driver: a PCI address, or `software` for the host's cores."""
    index: int
    """The device's index in Vulkan's enumeration, in a process that has `environment`."""
    environment: dict[str, str] = {}
    """The variables under which a process sees this device."""
    engines: tuple[str, ...] = ("vulkan",)
    job_kinds: tuple[str, ...] = ("shader",)
    """Its worker takes these kinds of job from a farm."""
    integrated: bool = False
    drives_display: bool = False
    watchdog_seconds: float | None = None
    """The driver resets the GPU when one submission has run for this long."""
    queue_family: str = ""
    """This describes the queue family that plans run on by default, such as `1, compute only`."""

    @property
    def key(self) -> str:
        return digest(f"{self.host}\0{self.slot}\0{self.pool.key}".encode())[:16]
