-- Overview looks for skipped commits among the recent runs.
CREATE INDEX ON runs (repo, created_at);

-- An unchanged result borrows the last time of its plan, which may have been a base, or come from outside the fleet.
CREATE INDEX results_base_times ON results (pool, left(base_plan, 64), id) WHERE verdict <> 'unchanged' AND base_us > 0;
CREATE INDEX results_outside_times ON results (pool, left(head_plan, 64), id)
    WHERE job IS NULL AND verdict <> 'unchanged' AND head_us > 0;
