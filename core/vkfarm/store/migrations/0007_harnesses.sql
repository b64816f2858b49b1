-- The operator's file of harnesses, as it was written.
CREATE TABLE harnesses (
    repo       text PRIMARY KEY REFERENCES repos ON DELETE CASCADE,
    file       text NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now()
);

-- Sources on their way to workers. Unlike modules, they are deleted once no job needs them.
CREATE TABLE archives (
    digest  text PRIMARY KEY,
    content bytea NOT NULL,
    used_at timestamptz NOT NULL DEFAULT now()
);
ALTER TABLE archives ALTER content SET STORAGE EXTERNAL;  -- already compressed

-- The digests of a harness's rows start alike.
CREATE INDEX ON results (pool, left(head_plan, 32)) WHERE engine = 'command' AND job IS NOT NULL;
