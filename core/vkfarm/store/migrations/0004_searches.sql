-- A finished comparison is examined once for a regression that spans several commits.
ALTER TABLE runs ADD COLUMN examined boolean NOT NULL DEFAULT false;
CREATE INDEX ON runs (id) WHERE NOT examined AND kind = 'compare' AND stage = 'planned' AND parent IS NULL;
CREATE INDEX ON runs (plan_after) WHERE stage = 'searching';

-- The tuning of one kernel for one case and pool. A bisection needs no such table: its steps are its state.
CREATE TABLE studies (
    run      bigint REFERENCES runs,
    number   integer,
    pool     text NOT NULL REFERENCES pools,
    study    json NOT NULL,  -- not jsonb, which would reorder a case's keys
    entry    json NOT NULL,  -- the study as the run's JSON shows it
    finished boolean NOT NULL DEFAULT false,
    step     bigint REFERENCES runs,  -- the batch whose results it awaits
    PRIMARY KEY (run, number),
    CHECK (NOT finished OR step IS NULL)
);

-- What screening showed of a plan on a pool, for every later tuning.
CREATE TABLE trials (
    pool      text REFERENCES pools,
    engine    text,  -- the one that was forced, or empty
    plan      text,
    screening jsonb NOT NULL,
    PRIMARY KEY (pool, engine, plan)
);
