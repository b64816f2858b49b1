# This file is for a GPU machine. Start the service of its vendor, with the value that `vkfarm worker add NAME` printed:
#   VKFARM_JOIN=... docker compose -f deploy/compose.worker.yaml up -d nvidia
name: vkfarm-worker

x-worker: &worker
  image: vkfarm-worker
  build: { context: .., dockerfile: deploy/Dockerfile, target: worker }
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  uts: host  # A device is known by its host's name.
  environment: &environment
    VKFARM_JOIN: ${VKFARM_JOIN:?run vkfarm worker add on the coordinator}
  volumes:
    - home:/var/lib/vkfarm
    # The device locks are shared with every other user of this machine's GPUs. See systemd/vkfarm-locks.conf.
    - { type: bind, source: /tmp/vkfarm-locks, target: /tmp/vkfarm-locks, bind: { create_host_path: false } }

x-mesa: &mesa
  <<: *worker
  devices: ["/dev/dri:/dev/dri"]
  group_add: ["${RENDER_GROUP:-video}"]  # Set it to the output of: stat -c %g /dev/dri/renderD128

services:
  nvidia:
    <<: *worker
    profiles: [nvidia]
    command: [worker, --device, nvidia]
    runtime: nvidia  # Docker's own --gpus brings the libraries, but not the file that names the Vulkan driver.
    environment:
      <<: *environment
      NVIDIA_VISIBLE_DEVICES: all
      NVIDIA_DRIVER_CAPABILITIES: compute,graphics,utility  # The shader compiler's library comes with compute.

  amd:
    <<: *mesa
    profiles: [amd]
    command: [worker, --device, amd]

  intel:
    <<: *mesa
    profiles: [intel]
    command: [worker, --device, intel]

volumes:
  home:
