"""This package holds the `vkfarm` command, the local runner, the toolchain and the one-machine farm."""
