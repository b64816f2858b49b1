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

CREATE FUNCTION worker_archive(_job bigint, _device text, _digest text) RETURNS bytea
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    PERFORM worker_device(_device);
    RETURN (SELECT content FROM jobs, archives
            WHERE id = _job AND device = _device AND state = 'running' AND digest = _digest
              AND digest IN (payload #>> '{harness,base,archive}', payload #>> '{harness,head,archive}'));
END $$;

-- Planning expects one result of a harness's job, since only running it tells how many it has. They all arrive in one
-- transaction with their true number, so the pool is not done before, and no earlier attempt has left any behind.
CREATE FUNCTION worker_answer(_job bigint, _attempt integer, _device text, _results jsonb) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
DECLARE
    held record;
BEGIN
    PERFORM worker_device(_device);
    SELECT run, pool, payload #>> '{harness,name}' AS harness INTO held FROM jobs
    WHERE id = _job AND attempt = _attempt AND device = _device AND state = 'running' AND payload ? 'harness'
    FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    ELSIF (SELECT bool_and(starts_with(value ->> 'benchmark', held.harness || '/'))
           FROM jsonb_array_elements(_results)) IS NOT TRUE THEN
        RAISE 'job % asks for one or more rows of %', _job, held.harness;
    END IF;
    PERFORM worker_append(_job, _attempt, _device, value, false) FROM jsonb_array_elements(_results);
    UPDATE run_pools
    SET expected = expected - 1 + (SELECT count(*) FROM results WHERE (run, pool, job) = (held.run, held.pool, _job))
    WHERE (run, pool) = (held.run, held.pool);
    PERFORM worker_release(_job, _attempt, _device, 'done', '');
    RETURN true;
END $$;
