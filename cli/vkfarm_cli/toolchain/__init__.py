"""The toolchain finds or installs the programs that vkfarm needs."""
