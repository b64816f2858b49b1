-- This is the schema that the files in migrations/ add up to, without privileges. vkfarm never runs this file.
-- To change the schema, add a migration and run `make schema`, which keeps the comment above each CREATE.

CREATE SCHEMA secrets;

CREATE DOMAIN source AS text CHECK (VALUE = ANY (ARRAY['fleet', 'recorded', 'imported']));

CREATE TABLE migrations (
    number     integer NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (number)
);

CREATE TABLE repos (
    name              text NOT NULL,
    url               text NOT NULL,
    main_branch       text NOT NULL,
    suite             text NOT NULL,
    manifest          text,
    created_at        timestamptz NOT NULL DEFAULT now(),
    github            text NOT NULL DEFAULT '',
    poll              boolean NOT NULL DEFAULT false,
    trusted           text[] NOT NULL DEFAULT '{}',
    removed_at        timestamptz,
    fetch_progress    text NOT NULL DEFAULT '',
    fetch_progress_at timestamptz,
    PRIMARY KEY (name)
);

CREATE TABLE commits (
    hash         text NOT NULL,
    subject      text NOT NULL,
    author       text NOT NULL,
    committed_at timestamptz,
    parents      text[] NOT NULL,
    PRIMARY KEY (hash)
);

CREATE TABLE pools (
    key          text NOT NULL,
    vendor       text NOT NULL,
    name         text NOT NULL,
    driver       text NOT NULL,
    os           text NOT NULL,
    software     boolean NOT NULL,
    capabilities jsonb NOT NULL,
    required     boolean NOT NULL DEFAULT true,
    retired_at   timestamptz,
    created_at   timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (key)
);

-- A row is one set of credentials. `role` names both its Postgres role and its Redis user.
CREATE TABLE workers (
    role       text NOT NULL,
    name       text NOT NULL,
    expires_at timestamptz,
    revoked_at timestamptz,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (role)
);
CREATE UNIQUE INDEX workers_name_idx ON workers (name) WHERE revoked_at IS NULL;

-- A pool without devices is known only from recorded or imported results, and gets no jobs.
CREATE TABLE devices (
    key             text NOT NULL,
    pool            text NOT NULL,
    host            text NOT NULL,
    slot            text NOT NULL,
    engines         text[] NOT NULL,
    last_seen       timestamptz NOT NULL DEFAULT now(),
    online_until    timestamptz NOT NULL,
    calibration     jsonb,
    created_at      timestamptz NOT NULL DEFAULT now(),
    worker          text,
    connected_until timestamptz NOT NULL DEFAULT now(),
    drained         boolean NOT NULL DEFAULT false,
    fault           text NOT NULL DEFAULT '',
    job_kinds       text[] NOT NULL DEFAULT '{shader}',
    PRIMARY KEY (key),
    FOREIGN KEY (pool) REFERENCES pools(key),
    FOREIGN KEY (worker) REFERENCES workers(role)
);
CREATE INDEX devices_pool_idx ON devices (pool);

-- Whether a planned run is running or done follows from its jobs, and is not stored.
-- A search (tune, bisect) is `searching` while it makes runs of its own, and `planned` once it has its outcome.
CREATE TABLE runs (
    id             bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    kind           text NOT NULL,
    source         source NOT NULL DEFAULT 'fleet',
    repo           text,
    request        jsonb NOT NULL,
    priority       smallint NOT NULL DEFAULT 0,
    parent         bigint,
    stage          text NOT NULL DEFAULT 'planning',
    head           text,
    base           text,
    error          text NOT NULL DEFAULT '',
    notes          text[] NOT NULL DEFAULT '{}',
    uncovered      text[] NOT NULL DEFAULT '{}',
    compiler       text NOT NULL DEFAULT '',
    summary        text NOT NULL DEFAULT '',
    outcome        jsonb NOT NULL DEFAULT '{}',
    plan_after     timestamptz NOT NULL DEFAULT now(),
    created_at     timestamptz NOT NULL DEFAULT now(),
    examined       boolean NOT NULL DEFAULT false,
    error_code     text,
    imported_notes text[] NOT NULL DEFAULT '{}',
    on_main_branch boolean NOT NULL DEFAULT false,
    PRIMARY KEY (id),
    FOREIGN KEY (repo) REFERENCES repos(name),
    FOREIGN KEY (parent) REFERENCES runs(id),
    FOREIGN KEY (head) REFERENCES commits(hash),
    FOREIGN KEY (base) REFERENCES commits(hash),
    CHECK (kind = ANY (ARRAY['compare', 'bench', 'tune', 'bisect', 'calibrate'])),
    CHECK (stage = ANY (ARRAY['planning', 'waiting', 'searching', 'planned', 'refused', 'cancelled'])),
    CHECK (stage <> 'refused' OR error <> '')
);
CREATE INDEX runs_priority_id_idx ON runs (priority, id) WHERE stage = ANY (ARRAY['planning', 'waiting']);
CREATE INDEX runs_head_idx ON runs (head);
CREATE INDEX runs_parent_idx ON runs (parent) WHERE parent IS NOT NULL;
CREATE INDEX runs_id_idx ON runs (id) WHERE NOT examined AND kind = 'compare' AND stage = 'planned' AND parent IS
    NULL;
CREATE INDEX runs_plan_after_idx ON runs (plan_after) WHERE stage = 'searching';
CREATE INDEX runs_repo_created_at_idx ON runs (repo, created_at);

-- This holds what changed in each kernel's sources and the manifest, so that readers need no checkout.
CREATE TABLE diffs (
    run    bigint NOT NULL,
    kernel text NOT NULL,
    diff   text NOT NULL,
    PRIMARY KEY (run, kernel),
    FOREIGN KEY (run) REFERENCES runs(id)
);

-- Somebody with the right to has acknowledged this commit's regressions.
CREATE TABLE acceptances (
    repo       text NOT NULL,
    commit     text NOT NULL,
    author     text NOT NULL,
    reason     text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (repo, commit),
    FOREIGN KEY (repo) REFERENCES repos(name)
);

CREATE TABLE run_pools (
    run      bigint NOT NULL,
    pool     text NOT NULL,
    source   source NOT NULL DEFAULT 'fleet',
    expected integer NOT NULL,
    excused  boolean NOT NULL DEFAULT false,
    PRIMARY KEY (run, pool),
    FOREIGN KEY (run) REFERENCES runs(id),
    FOREIGN KEY (pool) REFERENCES pools(key),
    CHECK (expected >= 0)
);

CREATE TABLE modules (
    digest text NOT NULL,
    spirv  bytea NOT NULL,
    PRIMARY KEY (digest),
    CHECK (digest = encode(sha256(spirv), 'hex'))
);

CREATE TABLE jobs (
    id          bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    run         bigint NOT NULL,
    pool        text NOT NULL,
    priority    smallint NOT NULL,
    payload     jsonb NOT NULL,
    state       text NOT NULL DEFAULT 'queued',
    attempt     integer NOT NULL DEFAULT 0,
    failures    integer NOT NULL DEFAULT 0,
    device      text,
    lease_until timestamptz,
    error       text NOT NULL DEFAULT '',
    sent_at     timestamptz,
    started_at  timestamptz,
    finished_at timestamptz,
    created_at  timestamptz NOT NULL DEFAULT now(),
    benchmarks  text[],
    modules     text[] NOT NULL DEFAULT '{}',
    kernels     text[],
    progress    text NOT NULL DEFAULT '',
    progress_at timestamptz,
    PRIMARY KEY (id),
    FOREIGN KEY (device) REFERENCES devices(key),
    FOREIGN KEY (run, pool) REFERENCES run_pools(run, pool),
    CHECK (payload ? 'version'),
    CHECK (state = ANY (ARRAY['queued', 'running', 'done', 'abandoned', 'cancelled'])),
    CHECK ((state = 'running') = (lease_until IS NOT NULL)),
    CHECK (state <> 'running' OR device IS NOT NULL)
);
CREATE INDEX jobs_run_pool_idx ON jobs (run, pool);
CREATE INDEX jobs_pool_priority_id_idx ON jobs (pool, priority, id) WHERE state = 'queued';
CREATE INDEX jobs_lease_until_idx ON jobs (lease_until) WHERE state = 'running';
CREATE INDEX jobs_lately_done ON jobs (pool, finished_at) WHERE state = 'done';
CREATE INDEX jobs_priority_id_idx ON jobs (priority, id) WHERE state = 'queued' AND sent_at IS NULL;
CREATE INDEX jobs_device_idx ON jobs (device) WHERE state = 'running';

-- Results are never edited, except that a pasted one takes its harness's name.
-- They are deleted only with a pool's part of a run that passes to its successor unmeasured.
-- The unique key is what makes a result count once.
CREATE TABLE results (
    id              bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    run             bigint NOT NULL,
    pool            text NOT NULL,
    benchmark       text NOT NULL,
    job             bigint,
    attempt         integer,
    device          text,
    verdict         text NOT NULL,
    change          double precision,
    low             double precision,
    high            double precision,
    base_us         double precision,
    head_us         double precision,
    engine          text,
    detail          text NOT NULL DEFAULT '',
    threshold       double precision,
    coverage_lost   boolean NOT NULL DEFAULT false,
    base_plan       text,
    head_plan       text,
    flops           double precision,
    bytes           double precision,
    base_statistics jsonb NOT NULL DEFAULT '{}',
    head_statistics jsonb NOT NULL DEFAULT '{}',
    conditions      jsonb NOT NULL DEFAULT '{}',
    undo            jsonb NOT NULL DEFAULT '{}',
    gaps            jsonb,
    base_error      double precision,
    head_error      double precision,
    PRIMARY KEY (id),
    UNIQUE (run, pool, benchmark),
    FOREIGN KEY (job) REFERENCES jobs(id),
    FOREIGN KEY (device) REFERENCES devices(key),
    FOREIGN KEY (run, pool) REFERENCES run_pools(run, pool),
    CHECK (verdict = ANY (ARRAY['slower', 'faster', 'same', 'undecided', 'unchanged', 'wrong', 'failed',
        'unsupported', 'new', 'removed', 'broken'])),
    CHECK ((low IS NULL) = (high IS NULL)),
    CHECK ((verdict <> ALL (ARRAY['wrong', 'failed'])) OR head_us IS NULL)
);
CREATE INDEX results_pool_head_plan_id_engine_idx ON results (pool, head_plan, id) INCLUDE (engine) WHERE job IS NOT
    NULL;
CREATE INDEX results_steps ON results (pool, benchmark) WHERE verdict <> 'unchanged';
CREATE INDEX results_most_flops ON results (pool, (flops / head_us)) WHERE verdict <> 'unchanged' AND head_us >=
    0.000001::double precision AND head_us <= '1000000000000000'::numeric::double precision AND flops >= 1::double
    precision AND flops <= '1000000000000000000000000000000'::numeric::double precision;
CREATE INDEX results_most_bytes ON results (pool, (bytes / head_us)) WHERE verdict <> 'unchanged' AND head_us >=
    0.000001::double precision AND head_us <= '1000000000000000'::numeric::double precision AND bytes >= 1::double
    precision AND bytes <= '1000000000000000000000000000000'::numeric::double precision;
CREATE INDEX results_pool_left_idx ON results (pool, "left"(head_plan, 32)) WHERE engine = 'command' AND job IS NOT
    NULL;
CREATE INDEX results_base_times ON results (pool, "left"(base_plan, 64), id) WHERE verdict <> 'unchanged' AND base_us
    > 0::double precision;
CREATE INDEX results_outside_times ON results (pool, "left"(head_plan, 64), id) WHERE job IS NULL AND verdict <>
    'unchanged' AND head_us > 0::double precision;

-- A row holds one replicate, numbered by `set_up`: its raw times in microseconds.
CREATE TABLE samples (
    result bigint NOT NULL,
    set_up smallint NOT NULL,
    base   double precision[] NOT NULL,
    head   double precision[] NOT NULL,
    PRIMARY KEY (result, set_up),
    FOREIGN KEY (result) REFERENCES results(id)
);

-- This tells how far a repository's main branch, pull requests or comments have been read.
CREATE TABLE cursors (
    repo     text NOT NULL,
    source   text NOT NULL,
    position text NOT NULL DEFAULT '',
    due      timestamptz NOT NULL DEFAULT now(),
    error    text NOT NULL DEFAULT '',
    PRIMARY KEY (repo, source),
    FOREIGN KEY (repo) REFERENCES repos(name),
    CHECK (source = ANY (ARRAY['branch', 'pulls', 'comments']))
);

-- A row is a reason to look at a pull request. The key is what makes a delivery, or a comment, count once.
CREATE TABLE inbox (
    id         bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
    repo       text NOT NULL,
    key        text NOT NULL,
    number     integer NOT NULL,
    author     text NOT NULL DEFAULT '',
    command    text NOT NULL DEFAULT '',
    done       boolean NOT NULL DEFAULT false,
    failures   integer NOT NULL DEFAULT 0,
    error      text NOT NULL DEFAULT '',
    due        timestamptz NOT NULL DEFAULT now(),
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (id),
    UNIQUE (repo, key),
    FOREIGN KEY (repo) REFERENCES repos(name)
);
CREATE INDEX inbox_repo_number_id_idx ON inbox (repo, number, id) WHERE NOT done;

CREATE TABLE pulls (
    repo   text NOT NULL,
    number integer NOT NULL,
    head   text NOT NULL,
    target text NOT NULL,
    open   boolean NOT NULL,
    run    bigint,
    PRIMARY KEY (repo, number),
    FOREIGN KEY (repo) REFERENCES repos(name),
    FOREIGN KEY (run) REFERENCES runs(id)
);

-- These are the runs that the forge is told about, with what was last seen of each.
CREATE TABLE watches (
    run        bigint NOT NULL,
    repo       text NOT NULL,
    commit     text NOT NULL,
    number     integer,
    remark     text NOT NULL DEFAULT '',
    seen       text NOT NULL DEFAULT '',
    changed_at timestamptz NOT NULL DEFAULT now(),
    due        timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (run),
    FOREIGN KEY (run) REFERENCES runs(id),
    FOREIGN KEY (repo) REFERENCES repos(name)
);
CREATE INDEX watches_due_idx ON watches (due);
CREATE INDEX watches_repo_commit_idx ON watches (repo, commit);
CREATE INDEX watches_repo_number_idx ON watches (repo, number);

-- A row is one check, comment or reply. `wish` is its desired content, which is overwritten and never queued.
CREATE TABLE outbox (
    repo      text NOT NULL,
    kind      text NOT NULL,
    subject   text NOT NULL,
    run       bigint NOT NULL DEFAULT 0,
    urgent    boolean NOT NULL DEFAULT true,
    wish      jsonb NOT NULL,
    revision  integer NOT NULL DEFAULT 1,
    delivered integer NOT NULL DEFAULT 0,
    remote    jsonb NOT NULL DEFAULT '{}',
    failures  integer NOT NULL DEFAULT 0,
    error     text NOT NULL DEFAULT '',
    due       timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (repo, kind, subject),
    FOREIGN KEY (repo) REFERENCES repos(name),
    CHECK (kind = ANY (ARRAY['check', 'comment', 'reply'])),
    CHECK (delivered <= revision)
);
CREATE INDEX outbox_due_idx ON outbox (due) WHERE delivered < revision;

-- This and `github_pauses` share GitHub's rate limits between coordinators: the last hour's writes, and its pauses.
CREATE TABLE github_writes (
    at timestamptz NOT NULL DEFAULT clock_timestamp()
);

CREATE TABLE github_pauses (
    until timestamptz NOT NULL
);

-- These are the main branch's first parents, from its root at position 0.
CREATE TABLE main_commits (
    repo     text NOT NULL,
    position integer NOT NULL,
    commit   text NOT NULL,
    PRIMARY KEY (repo, "position"),
    UNIQUE (repo, commit),
    FOREIGN KEY (repo) REFERENCES repos(name) ON DELETE CASCADE,
    FOREIGN KEY (commit) REFERENCES commits(hash),
    CHECK ("position" >= 0)
);

-- This tells when each device joined, and when the same hardware came back under another driver.
CREATE TABLE arrivals (
    device      text NOT NULL,
    arrived_at  timestamptz NOT NULL,
    replaced_at timestamptz,
    PRIMARY KEY (device),
    FOREIGN KEY (device) REFERENCES devices(key) ON DELETE CASCADE
);

CREATE TABLE successions (
    pool       text NOT NULL,
    successor  text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (pool),
    FOREIGN KEY (pool) REFERENCES pools(key) ON DELETE CASCADE,
    FOREIGN KEY (successor) REFERENCES pools(key) ON DELETE CASCADE,
    CHECK (pool <> successor)
);

-- The farm posted these runs for a new device or driver. `previous` is the hardware's pool under its last driver.
CREATE TABLE first_measurements (
    run      bigint NOT NULL,
    pool     text NOT NULL,
    previous text,
    PRIMARY KEY (run),
    FOREIGN KEY (run) REFERENCES runs(id) ON DELETE CASCADE,
    FOREIGN KEY (pool) REFERENCES pools(key) ON DELETE CASCADE,
    FOREIGN KEY (previous) REFERENCES pools(key) ON DELETE SET NULL
);

CREATE TABLE creep_checks (
    run bigint NOT NULL,
    PRIMARY KEY (run),
    FOREIGN KEY (run) REFERENCES runs(id) ON DELETE CASCADE
);

-- This is derived from results, main_commits and acceptances. `base`, `head` and `fixed` are main-branch positions.
CREATE TABLE regressions (
    repo        text NOT NULL,
    line        text NOT NULL,
    benchmark   text NOT NULL,
    result      bigint NOT NULL,
    run         bigint NOT NULL,
    pool        text NOT NULL,
    verdict     text NOT NULL,
    change      double precision,
    base        integer,
    head        integer NOT NULL,
    fixed       integer,
    accepted_in text,
    state       text NOT NULL GENERATED ALWAYS AS ( CASE WHEN (fixed IS NOT NULL) THEN 'fixed' WHEN (accepted_in IS
        NOT NULL) THEN 'accepted' ELSE 'open' END) STORED,
    PRIMARY KEY (result),
    FOREIGN KEY (repo) REFERENCES repos(name) ON DELETE CASCADE,
    FOREIGN KEY (line) REFERENCES pools(key) ON DELETE CASCADE,
    FOREIGN KEY (result) REFERENCES results(id) ON DELETE CASCADE,
    CHECK (verdict = ANY (ARRAY['slower', 'wrong', 'failed', 'broken'])),
    CHECK (base < head AND fixed >= head)
);
CREATE INDEX regressions_repo_benchmark_line_idx ON regressions (repo, benchmark, line);
CREATE INDEX regressions_repo_state_head_idx ON regressions (repo, state, head);
CREATE INDEX regressions_run_idx ON regressions (run) WHERE accepted_in IS NOT NULL;

-- These are the dirty runs, which `regressions` does not reflect yet. A null run means that acceptances changed.
-- It has no key, so that writers never wait for one another.
CREATE TABLE untraced (
    run  bigint,
    pool text
);

-- A row tunes one kernel for one case and pool. A bisection needs no such table: its steps are its state.
CREATE TABLE studies (
    run      bigint NOT NULL,
    number   integer NOT NULL,
    pool     text NOT NULL,
    study    json NOT NULL,
    entry    json NOT NULL,
    finished boolean NOT NULL DEFAULT false,
    step     bigint,
    PRIMARY KEY (run, number),
    FOREIGN KEY (run) REFERENCES runs(id),
    FOREIGN KEY (pool) REFERENCES pools(key),
    FOREIGN KEY (step) REFERENCES runs(id),
    CHECK (NOT finished OR step IS NULL)
);

-- This keeps what screening showed of a plan on a pool, for every later tuning.
CREATE TABLE trials (
    pool      text NOT NULL,
    engine    text NOT NULL,
    plan      text NOT NULL,
    screening jsonb NOT NULL,
    PRIMARY KEY (pool, engine, plan),
    FOREIGN KEY (pool) REFERENCES pools(key)
);

-- From these hashes the role and the user are made again after a restore, or after Redis has lost them.
CREATE TABLE secrets.worker_passwords (
    role   text NOT NULL,
    scram  text NOT NULL,
    sha256 text NOT NULL,
    PRIMARY KEY (role),
    FOREIGN KEY (role) REFERENCES workers(role)
);

-- This is the operator's file of harnesses, as it was written.
CREATE TABLE harnesses (
    repo       text NOT NULL,
    file       text NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (repo),
    FOREIGN KEY (repo) REFERENCES repos(name) ON DELETE CASCADE
);

-- These are sources on their way to workers. Unlike modules, they are deleted once no job needs them.
CREATE TABLE archives (
    digest  text NOT NULL,
    content bytea NOT NULL,
    used_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (digest)
);
ALTER TABLE archives ALTER content SET STORAGE EXTERNAL;

-- This sums the jobs that have ended, so that metrics need not read them. It has no key, so that writers never wait
-- for one another: each change adds a row, and the coordinator folds the rows together.
CREATE TABLE job_totals (
    pool     text NOT NULL,
    state    text NOT NULL,
    jobs     bigint NOT NULL,
    attempts bigint NOT NULL,
    busy     interval
);

-- The commit whose manifest a run borrowed, because neither of its sides has one.
CREATE TABLE manifest_fallbacks (
    run    bigint NOT NULL,
    branch text NOT NULL,
    commit text NOT NULL,
    PRIMARY KEY (run),
    FOREIGN KEY (run) REFERENCES runs(id)
);

-- A git pack of what a commit adds to the main branch, so that a backup has it after its branch is deleted.
CREATE TABLE commit_packs (
    repo   text NOT NULL,
    commit text NOT NULL,
    pack   bytea NOT NULL,
    PRIMARY KEY (repo, commit),
    FOREIGN KEY (repo) REFERENCES repos(name)
);

-- The commits that a merge queue has made, each for one pull request.
CREATE TABLE merge_groups (
    repo   text NOT NULL,
    commit text NOT NULL,
    number integer NOT NULL,
    run    bigint NOT NULL,
    queued boolean NOT NULL DEFAULT true,
    PRIMARY KEY (repo, commit),
    FOREIGN KEY (repo) REFERENCES repos(name),
    FOREIGN KEY (run) REFERENCES runs(id)
);

-- Each row accepts one regression of the main branch, where `acceptances` accepts all that a commit has.
-- It holds for what narrower runs find within `span`, outside the `others` that were known apart from it.
CREATE TABLE accepted_regressions (
    repo       text NOT NULL,
    commit     text NOT NULL,
    pool       text NOT NULL,
    benchmark  text NOT NULL,
    verdict    text NOT NULL,
    span       int4range NOT NULL,
    others     int4multirange NOT NULL,
    author     text NOT NULL,
    reason     text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (repo, benchmark, commit, pool, verdict, span),
    FOREIGN KEY (repo) REFERENCES repos(name),
    FOREIGN KEY (pool) REFERENCES pools(key) ON DELETE CASCADE
);

-- These acceptances were taken back. `accepted_by`, `accepted_for` and `accepted_at` are what they said.
CREATE TABLE withdrawals (
    repo         text NOT NULL,
    commit       text NOT NULL,
    accepted_by  text NOT NULL,
    accepted_for text NOT NULL,
    accepted_at  timestamptz NOT NULL,
    author       text NOT NULL,
    reason       text NOT NULL,
    created_at   timestamptz NOT NULL DEFAULT now(),
    FOREIGN KEY (repo) REFERENCES repos(name)
);

-- A pool's lineage (`line`) is the pool that carries on its history: itself, until it retires for a successor.
CREATE VIEW lines AS
 WITH RECURSIVE handed AS (
         SELECT successions.pool,
            successions.successor
           FROM successions
             JOIN pools ON pools.key = successions.pool
          WHERE pools.retired_at IS NOT NULL
        ), walk AS (
         SELECT pools.key AS pool,
            pools.key AS line
           FROM pools
          WHERE NOT (pools.key IN ( SELECT handed.pool
                   FROM handed))
        UNION
         SELECT handed.pool,
            walk_1.line
           FROM handed
             JOIN walk walk_1 ON handed.successor = walk_1.pool
        )
 SELECT pool,
    line
   FROM walk;

-- The triggers run with their owner's rights, so that a worker needs none on `untraced`.
CREATE FUNCTION note_results()
 RETURNS trigger
 LANGUAGE plpgsql
 SECURITY DEFINER
 SET search_path TO 'public', 'pg_temp'
AS $function$
BEGIN
    INSERT INTO untraced SELECT DISTINCT run, pool FROM added;
    RETURN NULL;
END $function$;

CREATE FUNCTION note_acceptances()
 RETURNS trigger
 LANGUAGE plpgsql
 SECURITY DEFINER
 SET search_path TO 'public', 'pg_temp'
AS $function$
BEGIN
    INSERT INTO untraced DEFAULT VALUES;
    RETURN NULL;
END $function$;

-- A worker's role has no right on any table, and can only call the `worker_*` functions. Each asks who is calling,
-- and marks a refusal with the error code VK001. This one returns the caller's role, or NULL for the owner.
CREATE FUNCTION worker_caller()
 RETURNS text
 LANGUAGE plpgsql
 STABLE
AS $function$
BEGIN
    IF EXISTS (SELECT FROM workers
               WHERE role = session_user AND revoked_at IS NULL AND coalesce(expires_at > now(), true)) THEN
        RETURN session_user;
    ELSIF pg_has_role(session_user, current_user, 'MEMBER') THEN
        RETURN NULL;
    END IF;
    RAISE 'these credentials were revoked, have expired, or are not a worker''s' USING ERRCODE = 'VK001';
END $function$;

CREATE FUNCTION worker_device(_device text)
 RETURNS devices
 LANGUAGE plpgsql
 STABLE
AS $function$
DECLARE
    own devices;
BEGIN
    SELECT devices.* INTO own FROM devices JOIN workers ON role = worker
    WHERE key = _device AND role = session_user AND revoked_at IS NULL AND coalesce(expires_at > now(), true);
    IF FOUND THEN
        RETURN own;
    ELSIF worker_caller() IS NULL THEN
        SELECT * INTO own FROM devices WHERE key = _device;
    END IF;
    IF own.key IS NULL THEN
        RAISE 'device % does not belong to this worker', _device USING ERRCODE = 'VK001';
    END IF;
    RETURN own;
END $function$;

CREATE FUNCTION worker_check_version(_migration integer)
 RETURNS void
 LANGUAGE plpgsql
 STABLE
AS $function$
BEGIN
    IF EXISTS (SELECT FROM migrations WHERE number > _migration) THEN
        RAISE 'the farm runs a newer vkfarm than this worker: upgrade it' USING ERRCODE = 'VK001';
    END IF;
END $function$;

CREATE FUNCTION worker_register(_pool jsonb, _device jsonb, _lease interval)
 RETURNS void
 LANGUAGE plpgsql
 SECURITY DEFINER
 SET search_path TO 'public', 'pg_temp'
AS $function$
DECLARE
    caller text := worker_caller();
    p pools := jsonb_populate_record(NULL::pools, _pool);
    d devices := jsonb_populate_record(NULL::devices, _device);
    guest boolean := EXISTS (SELECT FROM workers WHERE role = caller AND expires_at IS NOT NULL);
    shared boolean := caller IS NOT NULL AND EXISTS (
        SELECT FROM devices LEFT JOIN workers ON role = worker
        WHERE pool = p.key AND worker IS DISTINCT FROM caller AND revoked_at IS NULL);
BEGIN
    INSERT INTO pools (key, vendor, name, driver, os, software, capabilities, required)
    VALUES (p.key, p.vendor, p.name, p.driver, p.os, p.software, p.capabilities, NOT guest)
    ON CONFLICT (key) DO UPDATE
    SET retired_at = NULL, capabilities = CASE WHEN shared THEN pools.capabilities ELSE p.capabilities END,
        -- The operator's choice stands, unless the pool had no worker before or only ones of the other kind.
        required = CASE WHEN EXISTS (
            SELECT FROM devices LEFT JOIN workers ON role = worker
            WHERE pool = p.key AND (revoked_at IS NULL OR (expires_at IS NOT NULL) = guest))
            THEN pools.required ELSE NOT guest END;

    INSERT INTO devices (key, pool, host, slot, engines, job_kinds, worker, online_until, connected_until)
    VALUES (d.key, p.key, d.host, d.slot, d.engines, d.job_kinds, caller, now() + _lease, now() + _lease)
    ON CONFLICT (key) DO UPDATE
    SET engines = d.engines, job_kinds = d.job_kinds, worker = caller, last_seen = now(),
        connected_until = now() + _lease,
        online_until = CASE WHEN devices.drained OR devices.fault <> '' THEN now() ELSE now() + _lease END
    WHERE caller IS NULL OR devices.worker = caller
       OR (devices.worker IS NULL AND devices.connected_until <= now())
       OR EXISTS (SELECT FROM workers WHERE role = devices.worker AND revoked_at IS NOT NULL);
    IF NOT FOUND THEN
        RAISE 'another worker has the same device on a host named %: revoke that worker, or rename this host', d.host
            USING ERRCODE = 'VK001';
    END IF;
END $function$;

-- `_reachable` is false while the worker cannot reach Redis, and so can be given no job.
CREATE FUNCTION worker_report_in(_device text, _lease interval, _reachable boolean, _migration integer)
 RETURNS void
 LANGUAGE plpgsql
 SECURITY DEFINER
 SET search_path TO 'public', 'pg_temp'
AS $function$
BEGIN
    PERFORM worker_device(_device), worker_check_version(_migration);
    UPDATE devices SET last_seen = now(), connected_until = now() + _lease, online_until = CASE
        WHEN EXISTS (SELECT FROM jobs WHERE device = _device AND state = 'running') THEN now() + _lease
        WHEN drained OR fault <> '' THEN now()
        WHEN _reachable THEN now() + _lease
        ELSE online_until END
    WHERE key = _device;
END $function$;

CREATE FUNCTION worker_standing(_device text, OUT drained boolean, OUT fault text)
 RETURNS record
 LANGUAGE sql
 SECURITY DEFINER
 SET search_path TO 'public', 'pg_temp'
AS $function$
    SELECT drained, fault FROM worker_device(_device)
$function$;

CREATE FUNCTION worker_set_fault(_device text, _fault text)
 RETURNS void
 LANGUAGE plpgsql
 SECURITY DEFINER
 SET search_path TO 'public', 'pg_temp'
AS $function$
BEGIN
    PERFORM worker_device(_device);
    UPDATE devices SET fault = left(_fault, 2000),
        online_until = CASE WHEN drained OR _fault <> '' THEN now() ELSE connected_until END
    WHERE key = _device;
END $function$;

CREATE FUNCTION worker_calibrate(_device text, _calibration jsonb)
 RETURNS void
 LANGUAGE plpgsql
 SECURITY DEFINER
 SET search_path TO 'public', 'pg_temp'
AS $function$
BEGIN
    PERFORM worker_device(_device);
    UPDATE devices SET calibration = _calibration WHERE key = _device;
END $function$;

CREATE FUNCTION worker_claim(_job bigint, _device text, _lease interval, _version integer, _migration integer)
 RETURNS TABLE(id bigint, attempt integer, run bigint, pool text, device text, payload jsonb)
 LANGUAGE plpgsql
 SECURITY DEFINER
 SET search_path TO 'public', 'pg_temp'
AS $function$
#variable_conflict use_column
DECLARE
    own devices := worker_device(_device);
BEGIN
    PERFORM worker_check_version(_migration);
    IF own.drained OR own.fault <> '' THEN
        UPDATE jobs SET sent_at = NULL
        WHERE id = _job AND (pool, state) IS NOT DISTINCT FROM (own.pool, 'queued');
        RETURN;
    END IF;
    UPDATE jobs SET state = 'running', attempt = attempt + 1, device = _device, lease_until = now() + _lease,
                    started_at = now()
    WHERE id = _job AND (pool, state) IS NOT DISTINCT FROM (own.pool, 'queued')
      AND payload ->> 'kind' = ANY(own.job_kinds)
    RETURNING id, attempt, run, pool, device, payload INTO id, attempt, run, pool, device, payload;
    IF NOT FOUND THEN
        RETURN;
    ELSIF (payload ->> 'version')::integer > _version THEN
        RAISE 'the farm sends jobs of version %, and this worker reads version %: upgrade it',
            payload ->> 'version', _version USING ERRCODE = 'VK001';
    END IF;
    -- A claim that a crash undoes is only a job that is sent again, so it need not wait for the disk.
    PERFORM set_config('synchronous_commit', 'off', true);
    RETURN NEXT;
END $function$;

CREATE FUNCTION worker_renew(_job bigint, _attempt integer, _device text, _lease interval)
 RETURNS boolean
 LANGUAGE plpgsql
 SECURITY DEFINER
 SET search_path TO 'public', 'pg_temp'
AS $function$
BEGIN
    PERFORM worker_device(_device);
    UPDATE jobs SET lease_until = now() + _lease
    WHERE id = _job AND (attempt, device, state) IS NOT DISTINCT FROM (_attempt, _device, 'running');
    RETURN FOUND;
END $function$;

CREATE FUNCTION worker_modules(_job bigint, _device text)
 RETURNS TABLE(digest text, spirv bytea)
 LANGUAGE sql
 SECURITY DEFINER
 SET search_path TO 'public', 'pg_temp'
AS $function$
    SELECT digest, spirv FROM worker_device(_device) AS own
    JOIN jobs ON id = _job AND device = own.key AND state = 'running'
    JOIN modules ON digest = ANY(jobs.modules)
$function$;

CREATE FUNCTION worker_answered(_job bigint, _device text)
 RETURNS SETOF text
 LANGUAGE sql
 SECURITY DEFINER
 SET search_path TO 'public', 'pg_temp'
AS $function$
    SELECT benchmark FROM worker_device(_device) AS own
    JOIN jobs ON id = _job AND device = own.key AND state = 'running'
    JOIN results ON (results.run, results.pool, results.job) = (jobs.run, jobs.pool, jobs.id)
$function$;

-- `_ending` is done, failed, or returned (which counts as no failure).
CREATE FUNCTION worker_release(_job bigint, _attempt integer, _device text, _ending text, _error text)
 RETURNS void
 LANGUAGE plpgsql
 SECURITY DEFINER
 SET search_path TO 'public', 'pg_temp'
AS $function$
BEGIN
    PERFORM worker_device(_device);
    UPDATE jobs SET lease_until = NULL, sent_at = NULL, error = left(_error, 2000),
        failures = failures + (_ending = 'failed')::integer,
        finished_at = CASE WHEN _ending = 'done' THEN now() END,
        state = CASE _ending WHEN 'done' THEN 'done' WHEN 'failed' THEN after_failure(failures) ELSE 'queued' END
    WHERE id = _job AND (attempt, device, state) IS NOT DISTINCT FROM (_attempt, _device, 'running');
END $function$;

CREATE FUNCTION after_failure(earlier_failures integer)
 RETURNS text
 LANGUAGE sql
 IMMUTABLE
RETURN CASE WHEN ((earlier_failures + 1) < 3) THEN 'queued'::text ELSE 'abandoned'::text END;

CREATE FUNCTION worker_archive(_job bigint, _device text, _digest text)
 RETURNS bytea
 LANGUAGE plpgsql
 SECURITY DEFINER
 SET search_path TO 'public', 'pg_temp'
AS $function$
BEGIN
    PERFORM worker_device(_device);
    RETURN (SELECT content FROM jobs, archives
            WHERE id = _job AND device = _device AND state = 'running' AND digest = _digest
              AND jsonb_path_query_array(payload, '$.*.*.archive') ? digest);
END $function$;

-- A job that is retried leaves the totals again.
CREATE FUNCTION total_job()
 RETURNS trigger
 LANGUAGE plpgsql
AS $function$
BEGIN
    IF OLD.state NOT IN ('queued', 'running') THEN
        INSERT INTO job_totals VALUES (OLD.pool, OLD.state, -1, -OLD.attempt, OLD.started_at - OLD.finished_at);
    END IF;
    IF NEW.state NOT IN ('queued', 'running') THEN
        INSERT INTO job_totals VALUES (NEW.pool, NEW.state, 1, NEW.attempt, NEW.finished_at - NEW.started_at);
    END IF;
    RETURN NULL;
END $function$;

-- This stores a result and its samples, unless the run has it already. `_result` has a key for each column but the id.
-- It runs with its caller's rights, so a worker can use it only through `worker_append`.
CREATE FUNCTION add_result(_result jsonb)
 RETURNS void
 LANGUAGE plpgsql
AS $function$
DECLARE
    made bigint;
BEGIN
    INSERT INTO results OVERRIDING USER VALUE SELECT * FROM jsonb_populate_record(NULL::results, _result)
    ON CONFLICT DO NOTHING RETURNING id INTO made;
    IF made IS NOT NULL AND _result -> 'samples' <> '[]' THEN
        INSERT INTO samples (result, set_up, base, head)
        SELECT made, number - 1, base, head
        FROM ROWS FROM (jsonb_to_recordset(_result -> 'samples') AS (base float8[], head float8[]))
             WITH ORDINALITY AS taken (base, head, number);
    END IF;
END $function$;

-- Stores results, and returns false if the job is no longer this attempt's. `_last` ends the job in the same commit.
-- A job that names no benchmarks has counted as one expected result, and must deliver all of its own at once.
CREATE FUNCTION worker_deliver(_job bigint, _attempt integer, _device text, _results jsonb, _last boolean)
 RETURNS boolean
 LANGUAGE plpgsql
 SECURITY DEFINER
 SET search_path TO 'public', 'pg_temp'
AS $function$
DECLARE
    held record;
    result jsonb;
BEGIN
    PERFORM worker_device(_device);
    IF _last THEN
        UPDATE jobs SET state = 'done', lease_until = NULL, finished_at = now(), error = ''
        WHERE id = _job AND (attempt, device, state) IS NOT DISTINCT FROM (_attempt, _device, 'running')
        RETURNING run, pool, benchmarks, kernels INTO held;
    ELSE
        SELECT run, pool, benchmarks, kernels INTO held FROM jobs
        WHERE id = _job AND (attempt, device, state) IS NOT DISTINCT FROM (_attempt, _device, 'running')
        FOR NO KEY UPDATE;
    END IF;
    IF NOT FOUND THEN
        RETURN false;
    ELSIF held.kernels IS NOT NULL AND (_last AND jsonb_array_length(_results) > 0) IS NOT TRUE THEN
        RAISE 'job % asks for one or more results, all at once', _job;
    END IF;
    FOR result IN SELECT value FROM jsonb_array_elements(_results) LOOP
        IF result ->> 'benchmark' <> ALL(held.benchmarks)
           OR split_part(result ->> 'benchmark', '/', 1) <> ALL(held.kernels) THEN
            RAISE 'job % does not ask for %', _job, result ->> 'benchmark';
        END IF;
        PERFORM add_result(result || jsonb_build_object(
            'run', held.run, 'pool', held.pool, 'job', _job, 'attempt', _attempt, 'device', _device,
            'detail', left(result ->> 'detail', 20000)));
    END LOOP;
    IF held.kernels IS NOT NULL THEN
        UPDATE run_pools SET expected = expected - 1 + (
            SELECT count(*) FROM results WHERE (run, pool, job) = (held.run, held.pool, _job))
        WHERE (run, pool) = (held.run, held.pool);
    END IF;
    RETURN true;
END $function$;

CREATE FUNCTION worker_progress(_job bigint, _attempt integer, _device text, _progress text)
 RETURNS void
 LANGUAGE plpgsql
 SECURITY DEFINER
 SET search_path TO 'public', 'pg_temp'
AS $function$
BEGIN
    PERFORM worker_device(_device);
    UPDATE jobs SET progress = left(_progress, 300), progress_at = now()
    WHERE id = _job AND (attempt, device, state) IS NOT DISTINCT FROM (_attempt, _device, 'running');
END $function$;

CREATE TRIGGER note_results AFTER INSERT ON results REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION
    note_results();

CREATE TRIGGER note_acceptances AFTER INSERT OR DELETE ON acceptances FOR EACH STATEMENT EXECUTE FUNCTION
    note_acceptances();

CREATE TRIGGER total_job AFTER UPDATE OF state ON jobs FOR EACH ROW EXECUTE FUNCTION total_job();

CREATE TRIGGER note_acceptances AFTER INSERT OR DELETE ON accepted_regressions FOR EACH STATEMENT EXECUTE FUNCTION
    note_acceptances();

CREATE TRIGGER note_culprits AFTER UPDATE OF stage ON runs FOR EACH ROW WHEN (new.kind = 'bisect' AND new.stage =
    'planned' AND old.stage <> 'planned') EXECUTE FUNCTION note_acceptances();
