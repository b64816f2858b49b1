"""The `vkfarm` command, set-up and the one-machine farm."""
