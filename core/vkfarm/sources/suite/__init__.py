"""A suite is a manifest and its shaders, which become plans. `source.SuiteSource` is the way in.

kernel_case   one kernel on one case and pool, and an instance for each of its variants
pairing       which of base's instances each of head's is compared with
planner       an instance and its compiled modules become a plan (with layout and interface/)
work          pairs of plans become measurements, or results that need no device
"""
