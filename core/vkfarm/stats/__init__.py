"""The statistics estimate a change from paired samples and decide when to stop. They do no I/O."""
