-- Each row accepts one regression of the main branch, where `acceptances` accepts all that a commit has.
-- It holds for what narrower runs find within `span`, outside the `others` that were known apart from it.
CREATE TABLE accepted_regressions (
    repo       text NOT NULL REFERENCES repos,
    commit     text NOT NULL,
    pool       text NOT NULL REFERENCES pools ON DELETE CASCADE,
    benchmark  text NOT NULL,
    verdict    text NOT NULL,
    span       int4range NOT NULL,
    others     int4multirange NOT NULL,
    author     text NOT NULL,
    reason     text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (repo, benchmark, commit, pool, verdict, span)
);

-- These acceptances were taken back. `accepted_by`, `accepted_for` and `accepted_at` are what they said.
CREATE TABLE withdrawals (
    repo         text NOT NULL REFERENCES repos,
    commit       text NOT NULL,
    accepted_by  text NOT NULL,
    accepted_for text NOT NULL,
    accepted_at  timestamptz NOT NULL,
    author       text NOT NULL,
    reason       text NOT NULL,
    created_at   timestamptz NOT NULL DEFAULT now()
);

CREATE INDEX ON regressions (run) WHERE accepted_in IS NOT NULL;

CREATE TRIGGER note_acceptances AFTER INSERT OR DELETE ON accepted_regressions
    FOR EACH STATEMENT EXECUTE FUNCTION note_acceptances();

-- A bisection may end at a culprit that has been accepted.
CREATE TRIGGER note_culprits AFTER UPDATE OF stage ON runs FOR EACH ROW
    WHEN (NEW.kind = 'bisect' AND NEW.stage = 'planned' AND OLD.stage <> 'planned') EXECUTE FUNCTION note_acceptances();
