-- Sums over the jobs that have ended, so that metrics need not read them. It has no key, so that writers never wait
-- for one another: each change adds a row, and the coordinator folds the rows together.
CREATE TABLE job_totals (
    pool     text NOT NULL,
    state    text NOT NULL,
    jobs     bigint NOT NULL,
    attempts bigint NOT NULL,
    busy     interval
);

-- A job that is retried leaves the totals again.
CREATE FUNCTION total_job() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF OLD.state NOT IN ('queued', 'running') THEN
        INSERT INTO job_totals VALUES (OLD.pool, OLD.state, -1, -OLD.attempt, OLD.started_at - OLD.finished_at);
    END IF;
    IF NEW.state NOT IN ('queued', 'running') THEN
        INSERT INTO job_totals VALUES (NEW.pool, NEW.state, 1, NEW.attempt, NEW.finished_at - NEW.started_at);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER total_job AFTER UPDATE OF state ON jobs FOR EACH ROW EXECUTE FUNCTION total_job();

INSERT INTO job_totals
SELECT pool, state, count(*), sum(attempt), sum(finished_at - started_at) FROM jobs
WHERE state NOT IN ('queued', 'running') GROUP BY pool, state;
