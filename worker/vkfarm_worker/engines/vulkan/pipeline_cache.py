"""This module creates pipelines through the caches that a job's processes share."""

from collections.abc import Hashable
from contextlib import ExitStack

from vkfarm.model.plan import Pass
from vkfarm.model.record import digest
from vkfarm_worker.engines.shared_pipelines import SharedPipelines
from vkfarm_worker.engines.vulkan.api import NULL, Handle, call, ffi, vk
from vkfarm_worker.engines.vulkan.logical_device import LogicalDevice
from vkfarm_worker.engines.vulkan.pipeline import Pipeline, pipeline_key


class PipelineCache:
    """Only a pipeline's first creation goes through a cache of ours. From then on the driver remembers it."""

    def __init__(self, context: LogicalDevice, shared: SharedPipelines) -> None:
        self._context, self._shared = context, shared
        self._created: set[Hashable] = set()

    def pipeline(self, step: Pass, spirv: bytes, owner: ExitStack) -> Pipeline:
        if (key := pipeline_key(step)) in self._created:
            return Pipeline(self._context, step, spirv, owner)
        self._created.add(key)
        known = self._shared.read(name := digest(repr(key).encode()))
        info = vk.VkPipelineCacheCreateInfo(initialDataSize=len(known), pInitialData=ffi.from_buffer(known))
        with ExitStack() as briefly:
            cache = self._context.create("PipelineCache", info, briefly)
            pipeline = Pipeline(self._context, step, spirv, owner, cache=cache)
            if len(data := self._data(cache)) > len(known):
                self._shared.write(name, data)
        return pipeline

    def _data(self, cache: Handle) -> bytes:
        size = ffi.new("size_t *")
        call("vkGetPipelineCacheData", self._context.device, cache, size, NULL)
        data = ffi.new("char[]", size[0])
        call("vkGetPipelineCacheData", self._context.device, cache, size, data)
        return bytes(ffi.buffer(data, size[0]))
