-- What a result cannot vouch for. It is null in results from before this column, or from a worker that predates it.
ALTER TABLE results ADD COLUMN gaps jsonb;

-- Whether head was on the main branch when the run was planned. Such a run answers for the faults that it inherits.
ALTER TABLE runs ADD COLUMN on_main_branch boolean NOT NULL DEFAULT false;
