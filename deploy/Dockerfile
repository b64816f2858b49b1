# Build the two images from the repository's root:
#   docker build -f deploy/Dockerfile --target central -t vkfarm .
#   docker build -f deploy/Dockerfile --target worker -t vkfarm-worker .

FROM python:3.11-slim-trixie AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 8700 --home-dir /var/lib/vkfarm vkfarm \
    && install -d -o vkfarm /var/lib/vkfarm /var/cache/vkfarm
RUN --mount=type=bind,target=/source pip install --no-cache-dir --constraint /source/constraints.txt /source
ENV VKFARM_HOME=/var/lib/vkfarm VKFARM_CACHE=/var/cache/vkfarm PYTHONUNBUFFERED=1
WORKDIR /var/lib/vkfarm
ENTRYPOINT ["vkfarm"]

FROM base AS central
USER vkfarm
RUN vkfarm setup glslc
CMD ["coordinator", "--host", "0.0.0.0"]

FROM base AS worker
# Mesa drives AMD and Intel. NVIDIA's container toolkit brings in the host's driver, which needs the other libraries.
RUN apt-get update \
    && apt-get install -y --no-install-recommends mesa-vulkan-drivers libegl1 libglvnd0 libxext6 \
    && rm -rf /var/lib/apt/lists/*
USER vkfarm
RUN vkfarm setup vulkan lavapipe kp
CMD ["worker"]
