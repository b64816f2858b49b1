"""This program reads a `StatsRequest` from standard input, and prints each plan's compiler statistics."""

import json
import sys

from vkfarm.errors import VkfarmError
from vkfarm_worker.devices.pipeline_stats import ANSWER_MARK, PipelineStats, StatsRequest
from vkfarm_worker.engines.selection import Engines


def say(answer: PipelineStats) -> None:
    print(f"\n{ANSWER_MARK}{json.dumps(answer)}", flush=True)


def main() -> None:
    stats_request = StatsRequest.model_validate_json(sys.stdin.buffer.read())
    try:
        engines = Engines(stats_request.device)
    except VkfarmError as error:
        sys.exit(str(error))
    say("ready")
    for plan in stats_request.plans:
        try:
            say(engines.statistics(plan, stats_request.modules))
        except VkfarmError as error:
            say(str(error))


if __name__ == "__main__":
    main()
