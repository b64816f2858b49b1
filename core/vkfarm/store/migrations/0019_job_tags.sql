-- Every heartbeat asks whether its device has a job.
CREATE INDEX ON jobs (device) WHERE state = 'running';

-- A job whose own output names its benchmarks lists the kernels that they may belong to.
ALTER TABLE jobs ADD kernels text[];

-- Jobs that may still run get the tags that they were queued without. A harness's job had an empty `measurements`.
UPDATE jobs SET payload = CASE WHEN payload ? 'harness' THEN payload - 'measurements' ELSE payload END
                          || jsonb_build_object('kind', job_kind(payload)),
                kernels = CASE WHEN payload ? 'harness' THEN ARRAY[payload #>> '{harness,name}'] END
WHERE state <> 'done' AND (NOT payload ? 'kind' OR payload ? 'harness');
DROP FUNCTION job_kind;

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
END $$;

-- Stores results, and returns false if the job is no longer this attempt's. `_last` ends the job in the same commit.
-- A job that names only its kernels has counted as one expected result, and must deliver all of its own at once.
CREATE OR REPLACE FUNCTION worker_deliver(_job bigint, _attempt integer, _device text, _results jsonb, _last boolean)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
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
END $$;

CREATE OR REPLACE FUNCTION worker_archive(_job bigint, _device text, _digest text) RETURNS bytea
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    PERFORM worker_device(_device);
    RETURN (SELECT content FROM jobs, archives
            WHERE id = _job AND device = _device AND state = 'running' AND digest = _digest
              AND jsonb_path_query_array(payload, '$.*.*.archive') ? digest);
END $$;
