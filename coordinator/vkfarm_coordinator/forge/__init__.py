"""The pull-request bot works with any forge through `interface.Forge`, which `github/` implements.

    webhook, polling -> inbox -> events (commands) -> runs -> reporter -> outbox -> sender -> the forge
                     -> branches, merge_queue ---------^

Every arrow passes through Postgres, so any step can die or run on a second coordinator.
"""
