CREATE DOMAIN source AS text CHECK (VALUE IN ('fleet', 'recorded', 'imported'));

CREATE TABLE repos (
    name        text PRIMARY KEY,
    url         text NOT NULL,
    main_branch text NOT NULL,
    suite       text NOT NULL,
    manifest    text,
    created_at  timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE commits (
    hash         text PRIMARY KEY,
    subject      text NOT NULL,
    author       text NOT NULL,
    committed_at timestamptz,
    parents      text[] NOT NULL
);

CREATE TABLE pools (
    key          text PRIMARY KEY,
    vendor       text NOT NULL,
    name         text NOT NULL,
    driver       text NOT NULL,
    os           text NOT NULL,
    software     boolean NOT NULL,
    capabilities jsonb NOT NULL,
    required     boolean NOT NULL DEFAULT true,
    retired_at   timestamptz,
    created_at   timestamptz NOT NULL DEFAULT now()
);

-- A pool without devices is known only from recorded or imported results, and gets no jobs.
CREATE TABLE devices (
    key          text PRIMARY KEY,
    pool         text NOT NULL REFERENCES pools,
    host         text NOT NULL,
    slot         text NOT NULL,
    engines      text[] NOT NULL,
    last_seen    timestamptz NOT NULL DEFAULT now(),
    online_until timestamptz NOT NULL,
    calibration  jsonb,
    created_at   timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON devices (pool);

-- Whether a planned run is running or done follows from its jobs, and is not stored.
-- A search (tune, bisect) is `searching` while it makes runs of its own, and `planned` once it has its outcome.
CREATE TABLE runs (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind        text NOT NULL CHECK (kind IN ('compare', 'bench', 'tune', 'bisect', 'calibrate')),
    source      source NOT NULL DEFAULT 'fleet',
    repo        text REFERENCES repos,
    request     jsonb NOT NULL,
    priority    smallint NOT NULL DEFAULT 0,
    parent      bigint REFERENCES runs,  -- the search (tune, bisect) of which this run is a step
    stage       text NOT NULL DEFAULT 'planning'
                CHECK (stage IN ('planning', 'waiting', 'searching', 'planned', 'refused', 'cancelled')),
    head        text REFERENCES commits,
    base        text REFERENCES commits,
    error       text NOT NULL DEFAULT '',
    notes       text[] NOT NULL DEFAULT '{}',
    uncovered   text[] NOT NULL DEFAULT '{}',
    compiler    text NOT NULL DEFAULT '',
    summary     text NOT NULL DEFAULT '',  -- a search's headline
    outcome     jsonb NOT NULL DEFAULT '{}',  -- and what it found
    plan_after  timestamptz NOT NULL DEFAULT now(),
    created_at  timestamptz NOT NULL DEFAULT now(),
    CHECK (stage <> 'refused' OR error <> '')
);
CREATE INDEX ON runs (priority, id) WHERE stage IN ('planning', 'waiting');
CREATE INDEX ON runs (head);
CREATE INDEX ON runs (parent) WHERE parent IS NOT NULL;

-- What changed in each kernel's sources and the manifest, so that readers need no checkout.
CREATE TABLE diffs (
    run    bigint REFERENCES runs,
    kernel text,
    diff   text NOT NULL,
    PRIMARY KEY (run, kernel)
);

-- Somebody with the right to has acknowledged this commit's regressions.
CREATE TABLE acceptances (
    repo       text REFERENCES repos,
    commit     text,
    author     text NOT NULL,
    reason     text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (repo, commit)
);

CREATE TABLE run_pools (
    run      bigint REFERENCES runs,
    pool     text REFERENCES pools,
    source   source NOT NULL DEFAULT 'fleet',
    expected integer NOT NULL CHECK (expected >= 0),
    PRIMARY KEY (run, pool)
);

CREATE TABLE modules (
    digest text PRIMARY KEY,
    spirv  bytea NOT NULL,
    CHECK (digest = encode(sha256(spirv), 'hex'))
);

CREATE TABLE jobs (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run         bigint NOT NULL,
    pool        text NOT NULL,
    priority    smallint NOT NULL,
    payload     jsonb NOT NULL CHECK (payload ? 'version'),
    state       text NOT NULL DEFAULT 'queued'
                CHECK (state IN ('queued', 'running', 'done', 'abandoned', 'cancelled')),
    attempt     integer NOT NULL DEFAULT 0,
    failures    integer NOT NULL DEFAULT 0,
    device      text REFERENCES devices,
    lease_until timestamptz,
    error       text NOT NULL DEFAULT '',
    sent_at     timestamptz,
    started_at  timestamptz,
    finished_at timestamptz,
    created_at  timestamptz NOT NULL DEFAULT now(),
    FOREIGN KEY (run, pool) REFERENCES run_pools,
    CHECK ((state = 'running') = (lease_until IS NOT NULL)),
    CHECK (state <> 'running' OR device IS NOT NULL)
);
CREATE INDEX ON jobs (run, pool);
CREATE INDEX ON jobs (pool, priority, id) WHERE state = 'queued';
CREATE INDEX ON jobs (lease_until) WHERE state = 'running';

-- Only ever appended to. The unique key is what makes a result count once.
CREATE TABLE results (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run             bigint NOT NULL,
    pool            text NOT NULL,
    benchmark       text NOT NULL,
    job             bigint REFERENCES jobs,
    attempt         integer,
    device          text REFERENCES devices,
    verdict         text NOT NULL CHECK (verdict IN ('slower', 'faster', 'same', 'undecided', 'unchanged', 'wrong',
                                                     'failed', 'unsupported', 'new', 'removed', 'broken')),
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
    UNIQUE (run, pool, benchmark),
    FOREIGN KEY (run, pool) REFERENCES run_pools,
    CHECK ((low IS NULL) = (high IS NULL)),
    CHECK (verdict NOT IN ('wrong', 'failed') OR head_us IS NULL)
);
CREATE INDEX ON results (pool, head_plan, id) INCLUDE (engine) WHERE job IS NOT NULL;

-- One row for each set-up: the raw times in microseconds.
CREATE TABLE samples (
    result bigint REFERENCES results,
    set_up smallint,
    base   double precision[] NOT NULL,
    head   double precision[] NOT NULL,
    PRIMARY KEY (result, set_up)
);
