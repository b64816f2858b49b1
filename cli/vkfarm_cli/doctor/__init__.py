"""The checks of `vkfarm doctor` are here."""
