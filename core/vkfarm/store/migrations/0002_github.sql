ALTER TABLE repos
    ADD github  text NOT NULL DEFAULT '',
    ADD poll    boolean NOT NULL DEFAULT false,
    ADD trusted text[] NOT NULL DEFAULT '{}';

ALTER TABLE results ADD undo jsonb NOT NULL DEFAULT '{}';

-- How far a repository's main branch, pull requests or comments have been read.
CREATE TABLE cursors (
    repo     text REFERENCES repos,
    source   text CHECK (source IN ('branch', 'pulls', 'comments')),
    position text NOT NULL DEFAULT '',  -- a commit's hash, or a time by GitHub's clock
    due      timestamptz NOT NULL DEFAULT now(),
    error    text NOT NULL DEFAULT '',
    PRIMARY KEY (repo, source)
);

-- Reasons to look at a pull request. The key is what makes a delivery, or a comment, count once.
CREATE TABLE inbox (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    repo       text NOT NULL REFERENCES repos,
    key        text NOT NULL,
    number     integer NOT NULL,
    author     text NOT NULL DEFAULT '',
    command    text NOT NULL DEFAULT '',
    done       boolean NOT NULL DEFAULT false,
    failures   integer NOT NULL DEFAULT 0,
    error      text NOT NULL DEFAULT '',
    due        timestamptz NOT NULL DEFAULT now(),
    created_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (repo, key)
);
CREATE INDEX ON inbox (repo, number, id) WHERE NOT done;

CREATE TABLE pulls (
    repo   text REFERENCES repos,
    number integer,
    head   text NOT NULL,
    target text NOT NULL,
    open   boolean NOT NULL,
    run    bigint REFERENCES runs,  -- of this head; none while it waits for approval
    PRIMARY KEY (repo, number)
);

-- The runs that GitHub is told about, and what was last seen of each.
CREATE TABLE watches (
    run        bigint PRIMARY KEY REFERENCES runs,
    repo       text NOT NULL REFERENCES repos,
    commit     text NOT NULL,
    number     integer,
    remark     text NOT NULL DEFAULT '',
    seen       text NOT NULL DEFAULT '',
    changed_at timestamptz NOT NULL DEFAULT now(),
    due        timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON watches (due);
CREATE INDEX ON watches (repo, commit);
CREATE INDEX ON watches (repo, number);

-- One row for each thing on GitHub, with what it should say now. Older wishes are overwritten, never queued.
CREATE TABLE outbox (
    repo      text REFERENCES repos,
    kind      text CHECK (kind IN ('check', 'comment', 'reply')),
    subject   text,
    run       bigint NOT NULL DEFAULT 0,  -- a wish never replaces that of a later run
    urgent    boolean NOT NULL DEFAULT true,
    wish      jsonb NOT NULL,
    revision  integer NOT NULL DEFAULT 1,
    delivered integer NOT NULL DEFAULT 0,
    remote    jsonb NOT NULL DEFAULT '{}',
    failures  integer NOT NULL DEFAULT 0,
    error     text NOT NULL DEFAULT '',
    due       timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (repo, kind, subject),
    CHECK (delivered <= revision)
);
CREATE INDEX ON outbox (due) WHERE delivered < revision;

-- What all coordinators know of GitHub's rate limits: the last hour's writes, and the pauses that it asked for.
CREATE TABLE github_writes (at timestamptz NOT NULL DEFAULT clock_timestamp());
CREATE TABLE github_pauses (until timestamptz NOT NULL);
