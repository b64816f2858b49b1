"""Says in words how the work of two excerpts differs: which module, constant or grid."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher

import numpy as np

from vkfarm.recording.model import Step
from vkfarm.recording.plans import Excerpt
from vkfarm.recording.reflection import FLOAT_TYPES, PushScalar
from vkfarm.spirv.binary import scalar_size

_MAX_LISTED, _MAX_MODULES = 8, 2
_MODULE = "module"
_ROBUSTNESS = ("the device's", "off", "on", "strict")

Change = tuple[str, str, str]
"""What changed, with its value in base and in head."""


def work_of(excerpt: Excerpt) -> list[object]:
    """Return a value that is equal for excerpts whose replays are alike in all but their storage contents."""
    settings = excerpt.file.recording.settings
    steps = [(excerpt.steps[entry.step], entry.waits) for entry in excerpt.order]
    return [(step.work, waits, settings[step.settings].traits) for step, waits in steps]


def runs_same_code(base: Excerpt, head: Excerpt) -> bool:
    """Return whether both run the same pipelines on the same grids, and so should round alike."""
    before, after = ([(step.pipeline, step.groups) for step in side.dispatches] for side in (base, head))
    return before == after


def up_to_last_change(base: Excerpt, head: Excerpt) -> tuple[Excerpt, Excerpt] | None:
    """Return both without the equal steps that they end with, if there are dispatches among those and before them."""
    before, after = ([side.steps[entry.step] for entry in side.order] for side in (base, head))
    ends_alike = False
    while before and after and before[-1].work == after[-1].work:
        ends_alike |= after.pop().is_dispatch
        before.pop()
    starts = base._replace(order=base.order[: len(before)]), head._replace(order=head.order[: len(after)])
    return starts if ends_alike and all(side.dispatches for side in starts) else None


def describe_changes(base: Excerpt, head: Excerpt, others: Sequence[str] = ()) -> str:
    """Return what differs, followed by the `others`, which the excerpts do not show."""
    changes = list(dict.fromkeys(_changes(base, head)))
    modules = [change for change in changes if change[0] == _MODULE]
    is_many = len(modules) > _MAX_MODULES  # Their digests would crowd the constants out.
    found = [f"{len(modules)} modules"] if is_many else []
    found += ["{} {} → {}".format(*change) for change in changes if not (is_many and change in modules)]
    found += others
    more = f", and {len(found) - _MAX_LISTED} more" if len(found) > _MAX_LISTED else ""
    return f"changed: {', '.join(found[:_MAX_LISTED]) or 'the order of its steps'}{more}"


def _changes(base: Excerpt, head: Excerpt) -> Iterator[Change]:
    yield from _differences(_totals(base), _totals(head))
    before, after = base.dispatches, head.dispatches
    matcher = SequenceMatcher(None, [step.work for step in before], [step.work for step in after], autojunk=False)
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if tag == "replace":
            for old, new in _partners(before[old_start:old_end], after[new_start:new_end]):
                yield from _differences(_traits(base, old, head, new), _traits(head, new, head, new))


def _partners(before: list[Step], after: list[Step]) -> Iterator[tuple[Step, Step]]:
    """Pair the dispatches to compare. Where some came or went, only those that kept their module are paired."""
    if len(before) == len(after):
        yield from zip(before, after, strict=True)
        return
    by_module = {step.pipeline.module: step for step in before if step.pipeline}
    yield from (
        (by_module[new.pipeline.module], new) for new in after if new.pipeline and new.pipeline.module in by_module
    )


def _differences(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[Change]:
    for name in {**before, **after}:
        if (old := before.get(name, "none")) != (new := after.get(name, "none")):
            yield name, old, new


def _totals(excerpt: Excerpt) -> dict[str, str]:
    steps = [excerpt.steps[entry.step] for entry in excerpt.order]
    return {
        "dispatches": str(sum(step.is_dispatch for step in steps)),
        "bytes copied": str(sum(size for step in steps for *_, size in step.regions)),
        "bytes filled": str(sum(step.uses[0].size for step in steps if step.command == "fill" and step.uses)),
        "steps without a barrier": str(sum(not entry.waits for entry in excerpt.order)),
        **excerpt.file.recording.settings[steps[-1].settings].traits,
    }


def _traits(excerpt: Excerpt, step: Step, naming: Excerpt, named: Step) -> dict[str, str]:
    """Return a dispatch's properties by name. Constants take their names from the module of `named`."""
    if not step.pipeline or not named.pipeline:
        return {}
    pipeline, names = step.pipeline, naming.file.reflection(named.pipeline)
    traits = {_MODULE: pipeline.module[:8], "entry point": pipeline.entry}
    for number, value in pipeline.constants:
        constant = names.constants.get(number, PushScalar("", 0, ""))
        name = f"{constant.name} (constant {number})" if constant.name else f"constant {number}"
        traits[name] = _number(bytes.fromhex(value), constant.scalar)
    traits["grid"] = "×".join(map(str, step.groups))
    traits["subgroup size"] = str(pipeline.subgroup_size or "any")
    traits["robustness"] = "/".join(_ROBUSTNESS[kind] for kind in pipeline.robustness or (0,))
    traits["pipeline flags"] = f"{pipeline.flags:#x}/{pipeline.stage_flags:#x}"
    traits |= _parameters(step)
    push = bytes.fromhex(step.push)
    for member in excerpt.file.reflection(pipeline).push_members:
        value = _number(push[member.offset : member.offset + scalar_size(member.scalar)], member.scalar)
        traits[f"push constant {member.name or f'at byte {member.offset}'}"] = value
    for use in step.uses:
        size = "×".join(map(str, use.extent)) or f"{use.size} bytes"
        traits[f"binding {use.set}.{use.binding}" if use.role not in ("address", "indirect") else use.role] = size
    return traits


def _parameters(step: Step) -> dict[str, str]:
    content = bytes.fromhex(step.parameters)
    traits: dict[str, str] = {}
    for use in step.uses:
        if use.is_parameter:
            own, content = content[: use.size], content[use.size :]
            where = "indirect argument" if use.role == "indirect" else f"uniform {use.set}.{use.binding}"
            traits |= {f"{where} at byte {at}": _number(own[at : at + 4], "") for at in range(0, len(own), 4)}
    return traits


def _number(content: bytes, scalar: str) -> str:
    if scalar in FLOAT_TYPES and len(content) == scalar_size(scalar):
        return str(np.frombuffer(content, FLOAT_TYPES[scalar])[0])
    return str(int.from_bytes(content, "little", signed=scalar.startswith("i")))
