"""The disposable child process checks and times plans on the device."""
