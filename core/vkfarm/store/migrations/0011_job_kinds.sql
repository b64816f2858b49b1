-- A worker says which kinds of job it takes. Its consent to harnesses used to be the false engine 'command'.
ALTER TABLE devices ADD job_kinds text[] NOT NULL DEFAULT '{shader}';
UPDATE devices SET job_kinds = '{shader,harness}', engines = array_remove(engines, 'command')
WHERE 'command' = ANY(engines);

-- Jobs that were queued before jobs had tags have no `kind`.
CREATE FUNCTION job_kind(payload jsonb) RETURNS text LANGUAGE sql IMMUTABLE
RETURN coalesce(payload ->> 'kind', CASE WHEN payload ? 'harness' THEN 'harness' ELSE 'shader' END);

CREATE OR REPLACE FUNCTION worker_register(_pool jsonb, _device jsonb, _lease interval) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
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
END $$;

CREATE OR REPLACE FUNCTION worker_claim(_job bigint, _device text, _lease interval, _version integer, _migration integer)
RETURNS TABLE (id bigint, attempt integer, run bigint, pool text, device text, payload jsonb)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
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
      AND job_kind(payload) = ANY(own.job_kinds)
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
END $$;

DROP FUNCTION worker_answer, worker_append;

-- Stores results, and returns false if the job is no longer this attempt's. `_last` ends the job in the same commit.
-- A job that names no benchmarks has counted as one expected result, and must deliver all of its own at once.
CREATE FUNCTION worker_deliver(_job bigint, _attempt integer, _device text, _results jsonb, _last boolean)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
DECLARE
    held record;
    prefix text;  -- It is set only for a job whose own output names its benchmarks.
    result jsonb;
BEGIN
    PERFORM worker_device(_device);
    IF _last THEN
        UPDATE jobs SET state = 'done', lease_until = NULL, finished_at = now(), error = ''
        WHERE id = _job AND (attempt, device, state) IS NOT DISTINCT FROM (_attempt, _device, 'running')
        RETURNING run, pool, benchmarks INTO held;
    ELSE
        SELECT run, pool, benchmarks INTO held FROM jobs
        WHERE id = _job AND (attempt, device, state) IS NOT DISTINCT FROM (_attempt, _device, 'running')
        FOR NO KEY UPDATE;
    END IF;
    IF NOT FOUND THEN
        RETURN false;
    ELSIF held.benchmarks IS NULL THEN
        SELECT coalesce(payload #>> '{harness,name}' || '/', '') INTO prefix FROM jobs
        WHERE id = _job AND job_kind(payload) <> 'shader';
    END IF;
    IF prefix IS NOT NULL AND (_last AND jsonb_array_length(_results) > 0) IS NOT TRUE THEN
        RAISE 'job % asks for one or more results, all at once', _job;
    END IF;
    FOR result IN SELECT value FROM jsonb_array_elements(_results) LOOP
        IF result ->> 'benchmark' <> ALL(held.benchmarks) OR NOT starts_with(result ->> 'benchmark', prefix) THEN
            RAISE 'job % does not ask for %', _job, result ->> 'benchmark';
        END IF;
        PERFORM add_result(result || jsonb_build_object(
            'run', held.run, 'pool', held.pool, 'job', _job, 'attempt', _attempt, 'device', _device,
            'detail', left(result ->> 'detail', 20000)));
    END LOOP;
    IF prefix IS NOT NULL THEN
        UPDATE run_pools SET expected = expected - 1 + (
            SELECT count(*) FROM results WHERE (run, pool, job) = (held.run, held.pool, _job))
        WHERE (run, pool) = (held.run, held.pool);
    END IF;
    RETURN true;
END $$;
