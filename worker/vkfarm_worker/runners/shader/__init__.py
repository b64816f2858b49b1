"""The shader runner turns a job of plans into results on one device.

`runner` is its `Runner`. `parent/` decides what to ask and whom to blame. `child/` is a disposable process that does
the work. The two share only `messages` and `progress`.
"""
