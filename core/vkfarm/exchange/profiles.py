"""A bundle is compiled in advance for these kinds of device. They only choose builds, and are never timed."""

import re
from collections.abc import Iterable, Iterator

from vkfarm.model.device import Capabilities, Pool

_KINDS = (
    ("NVIDIA", "NVIDIA", 32, 128),
    ("NVIDIA", "NVIDIA", 32, 20),
    ("AMD", "radv", 64, 32),
    ("AMD", "AMD", 32, 96),
    ("Intel", "anv", 32, 0),
    ("Intel", "Intel", 16, 0),
    ("Mesa", "lavapipe", 8, 0),
    ("Mesa", "lavapipe", 4, 0),
)
_ASKED = re.compile(r"""has\(\s*\\?['"]([^'"\\]{1,200})""")


def profiles(manifests: Iterable[str]) -> Iterator[Pool]:
    """Yield each kind of device with none, and with all, of what the manifests ask about with `has`."""
    asked = tuple(sorted({name for manifest in manifests for name in _ASKED.findall(manifest)}))
    for vendor, driver, subgroup_size, cores in _KINDS:
        for names in dict.fromkeys(((), asked)):
            capabilities = Capabilities(
                api_version=(1, 3),
                subgroup_size=subgroup_size,
                cores=cores,
                extensions=names,
                features=names,
                cooperative_matrices=names,
            )
            software = vendor == "Mesa"
            yield Pool(vendor=vendor, name="", driver=driver, os="Linux", software=software, capabilities=capabilities)
