"""The conditions of a measurement are put into words here."""

from collections.abc import Mapping

_PHRASES = {
    "clock_mhz": "clock {} MHz",
    "lowest_clock_mhz": "lowest clock {} MHz",
    "highest_clock_mhz": "highest clock {} MHz",
    "memory_clock_mhz": "memory clock {} MHz",
    "temperature_c": "{} °C",
    "power_w": "power {} W",
    "busy_percent": "{} % busy",
    "other_processes": "other processes on the device: {}",
    "disturbances": "disturbed by {}",
    "cache": "{} cache",
    "queue_family": "queue: {}",
    "repeats": "repeats in a sample: {}",
    "retaken": "replicates retaken: {}",
    "confirming_set_ups": "replicates to confirm it: {}",
    "processes": "measured in processes {}",
    "replay": "replay: {}",
    "count": "times that the program does this: {}",
    "pairing": "{}",
    "last_run": "last measured in run {}",
    "last_verdict": "{} when last measured",
}


def phrases(conditions: Mapping[str, float | str]) -> list[str]:
    """Return a phrase for each condition. One from a newer version's run file keeps its own name."""
    values = {name: value if isinstance(value, str) else f"{value:.10g}" for name, value in conditions.items()}
    known = [phrase.format(values[name]) for name, phrase in _PHRASES.items() if name in values]
    return known + [f"{name}: {value}" for name, value in values.items() if name not in _PHRASES]
