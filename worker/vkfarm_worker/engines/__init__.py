"""The two ways of running a plan on a device."""
