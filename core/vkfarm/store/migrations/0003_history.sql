-- The main branch's first parents, from its root at position 0.
CREATE TABLE main_commits (
    repo     text REFERENCES repos ON DELETE CASCADE,
    position integer CHECK (position >= 0),
    commit   text NOT NULL REFERENCES commits,
    PRIMARY KEY (repo, position),
    UNIQUE (repo, commit)
);

-- When each device joined, or came back after it had been replaced: the same hardware, under another driver.
CREATE TABLE arrivals (
    device      text PRIMARY KEY REFERENCES devices ON DELETE CASCADE,
    arrived_at  timestamptz NOT NULL,
    replaced_at timestamptz
);

CREATE TABLE successions (
    pool       text PRIMARY KEY REFERENCES pools ON DELETE CASCADE,
    successor  text NOT NULL REFERENCES pools ON DELETE CASCADE,
    created_at timestamptz NOT NULL DEFAULT now(),
    CHECK (pool <> successor)
);

-- The pool that carries on each pool's history: itself, until it retires in favour of a successor.
CREATE VIEW lines AS
WITH RECURSIVE handed AS (
    SELECT pool, successor FROM successions JOIN pools ON key = pool WHERE retired_at IS NOT NULL
), walk AS (
    SELECT key AS pool, key AS line FROM pools WHERE key NOT IN (SELECT pool FROM handed)
    UNION SELECT handed.pool, line FROM handed JOIN walk ON successor = walk.pool
) SELECT pool, line FROM walk;

-- The runs that the farm posts for itself.
CREATE TABLE first_measurements (
    run      bigint PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    pool     text NOT NULL REFERENCES pools ON DELETE CASCADE,
    previous text REFERENCES pools ON DELETE SET NULL  -- the same hardware's pool under its last driver
);

CREATE TABLE creep_checks (
    run bigint PRIMARY KEY REFERENCES runs ON DELETE CASCADE
);

-- Derived from results, main_commits and acceptances, and rewritten whenever they change.
CREATE TABLE regressions (
    repo        text NOT NULL REFERENCES repos ON DELETE CASCADE,
    line        text NOT NULL REFERENCES pools ON DELETE CASCADE,
    benchmark   text NOT NULL,
    result      bigint PRIMARY KEY REFERENCES results ON DELETE CASCADE,
    run         bigint NOT NULL,
    pool        text NOT NULL,
    verdict     text NOT NULL CHECK (verdict IN ('slower', 'wrong', 'failed', 'broken')),
    change      double precision,
    base        integer,           -- positions: it began after base, where that is known, and no later than head
    head        integer NOT NULL,
    fixed       integer,
    accepted_in text,              -- the commit whose acceptance covers it
    state       text NOT NULL GENERATED ALWAYS AS (
        CASE WHEN fixed IS NOT NULL THEN 'fixed' WHEN accepted_in IS NOT NULL THEN 'accepted' ELSE 'open' END) STORED,
    CHECK (base < head AND fixed >= head)
);
CREATE INDEX ON regressions (repo, benchmark, line);
CREATE INDEX ON regressions (repo, state, head);

CREATE INDEX jobs_lately_done ON jobs (pool, finished_at) WHERE state = 'done';
CREATE INDEX results_steps ON results (pool, benchmark) WHERE verdict <> 'unchanged';
CREATE INDEX results_most_flops ON results (pool, (flops / head_us))
    WHERE verdict <> 'unchanged' AND head_us BETWEEN 1e-6 AND 1e15 AND flops BETWEEN 1 AND 1e30;
CREATE INDEX results_most_bytes ON results (pool, (bytes / head_us))
    WHERE verdict <> 'unchanged' AND head_us BETWEEN 1e-6 AND 1e15 AND bytes BETWEEN 1 AND 1e30;

-- What `regressions` does not reflect yet. It has no key, so that writers never wait for one another.
CREATE TABLE untraced (
    run  bigint,  -- null: the acceptances have changed
    pool text
);

-- They run with their owner's rights, so that a worker needs none on `untraced`.
CREATE FUNCTION note_results() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp AS $$
BEGIN
    INSERT INTO untraced SELECT DISTINCT run, pool FROM added;
    RETURN NULL;
END $$;
CREATE TRIGGER note_results AFTER INSERT ON results REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION note_results();

CREATE FUNCTION note_acceptances() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp AS $$
BEGIN
    INSERT INTO untraced DEFAULT VALUES;
    RETURN NULL;
END $$;
CREATE TRIGGER note_acceptances AFTER INSERT OR DELETE ON acceptances
    FOR EACH STATEMENT EXECUTE FUNCTION note_acceptances();

REVOKE EXECUTE ON FUNCTION note_results, note_acceptances FROM PUBLIC;
