-- No role but the owner may enter this schema.
CREATE SCHEMA IF NOT EXISTS secrets;

-- One set of credentials. `role` names both its Postgres role and its Redis user.
CREATE TABLE workers (
    role       text PRIMARY KEY,
    name       text NOT NULL,
    expires_at timestamptz,
    revoked_at timestamptz,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX ON workers (name) WHERE revoked_at IS NULL;

-- Hashes, from which the role and the user are made again after a restore, or after Redis has lost them.
CREATE TABLE secrets.worker_passwords (
    role   text PRIMARY KEY REFERENCES workers,
    scram  text NOT NULL,
    sha256 text NOT NULL
);

-- A device is connected while its worker is heard from, and online while it also takes or holds a job.
ALTER TABLE devices
    ADD worker          text REFERENCES workers,
    ADD connected_until timestamptz NOT NULL DEFAULT now(),
    ADD drained         boolean NOT NULL DEFAULT false,
    ADD fault           text NOT NULL DEFAULT '';  -- why it is out of service

-- What a job's holder may answer and read. NULL: the benchmarks are named by the job's own output.
ALTER TABLE jobs
    ADD benchmarks text[],
    ADD modules    text[] NOT NULL DEFAULT '{}';
CREATE INDEX ON jobs (priority, id) WHERE state = 'queued' AND sent_at IS NULL;

-- A worker's role has no right on any table. These functions are all that it can do, each in one statement, so a
-- frozen or cut-off worker never holds a row lock. Anybody may call them, and each begins by asking who is calling.
-- The error code VK001 marks a refusal. A job is looked up by its id alone: with `state = ...` in place of
-- IS NOT DISTINCT FROM, the planner may walk the index of the whole queue for every job.

-- The caller's role, or NULL for the database's owner.
CREATE FUNCTION worker_caller() RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF EXISTS (SELECT FROM workers
               WHERE role = session_user AND revoked_at IS NULL AND coalesce(expires_at > now(), true)) THEN
        RETURN session_user;
    ELSIF pg_has_role(session_user, current_user, 'MEMBER') THEN
        RETURN NULL;
    END IF;
    RAISE 'these credentials were revoked, have expired, or are not a worker''s' USING ERRCODE = 'VK001';
END $$;

CREATE FUNCTION worker_device(_device text) RETURNS devices LANGUAGE plpgsql STABLE AS $$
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
END $$;

CREATE FUNCTION worker_check_version(_migration integer) RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF EXISTS (SELECT FROM migrations WHERE number > _migration) THEN
        RAISE 'the farm runs a newer vkfarm than this worker: upgrade it' USING ERRCODE = 'VK001';
    END IF;
END $$;

CREATE FUNCTION worker_register(_pool jsonb, _device jsonb, _lease interval) RETURNS void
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

    INSERT INTO devices (key, pool, host, slot, engines, worker, online_until, connected_until)
    VALUES (d.key, p.key, d.host, d.slot, d.engines, caller, now() + _lease, now() + _lease)
    ON CONFLICT (key) DO UPDATE
    SET engines = d.engines, worker = caller, last_seen = now(), connected_until = now() + _lease,
        online_until = CASE WHEN devices.drained OR devices.fault <> '' THEN now() ELSE now() + _lease END
    WHERE caller IS NULL OR devices.worker = caller
       OR (devices.worker IS NULL AND devices.connected_until <= now())
       OR EXISTS (SELECT FROM workers WHERE role = devices.worker AND revoked_at IS NOT NULL);
    IF NOT FOUND THEN
        RAISE 'another worker has the same device on a host named %: revoke that worker, or rename this host', d.host
            USING ERRCODE = 'VK001';
    END IF;
END $$;

-- `_reachable` is false while the worker cannot reach Redis, and so can be given no job.
CREATE FUNCTION worker_report_in(_device text, _lease interval, _reachable boolean, _migration integer) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    PERFORM worker_device(_device), worker_check_version(_migration);
    UPDATE devices SET last_seen = now(), connected_until = now() + _lease, online_until = CASE
        WHEN EXISTS (SELECT FROM jobs WHERE device = _device AND state = 'running') THEN now() + _lease
        WHEN drained OR fault <> '' THEN now()
        WHEN _reachable THEN now() + _lease
        ELSE online_until END
    WHERE key = _device;
END $$;

CREATE FUNCTION worker_standing(_device text, OUT drained boolean, OUT fault text)
LANGUAGE sql SECURITY DEFINER SET search_path = public, pg_temp AS $$
    SELECT drained, fault FROM worker_device(_device)
$$;

CREATE FUNCTION worker_set_fault(_device text, _fault text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    PERFORM worker_device(_device);
    UPDATE devices SET fault = left(_fault, 2000),
        online_until = CASE WHEN drained OR _fault <> '' THEN now() ELSE connected_until END
    WHERE key = _device;
END $$;

CREATE FUNCTION worker_calibrate(_device text, _calibration jsonb) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    PERFORM worker_device(_device);
    UPDATE devices SET calibration = _calibration WHERE key = _device;
END $$;

CREATE FUNCTION worker_claim(_job bigint, _device text, _lease interval, _version integer, _migration integer)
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
      AND ('command' = ANY(own.engines) OR NOT payload ? 'harness')  -- Only a worker that opted in runs commands.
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

CREATE FUNCTION worker_renew(_job bigint, _attempt integer, _device text, _lease interval) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    PERFORM worker_device(_device);
    UPDATE jobs SET lease_until = now() + _lease
    WHERE id = _job AND (attempt, device, state) IS NOT DISTINCT FROM (_attempt, _device, 'running');
    RETURN FOUND;
END $$;

CREATE FUNCTION worker_modules(_job bigint, _device text) RETURNS TABLE (digest text, spirv bytea)
LANGUAGE sql SECURITY DEFINER SET search_path = public, pg_temp AS $$
    SELECT digest, spirv FROM worker_device(_device) AS own
    JOIN jobs ON id = _job AND device = own.key AND state = 'running'
    JOIN modules ON digest = ANY(jobs.modules)
$$;

CREATE FUNCTION worker_answered(_job bigint, _device text) RETURNS SETOF text
LANGUAGE sql SECURITY DEFINER SET search_path = public, pg_temp AS $$
    SELECT benchmark FROM worker_device(_device) AS own
    JOIN jobs ON id = _job AND device = own.key AND state = 'running'
    JOIN results ON (results.run, results.pool, results.job) = (jobs.run, jobs.pool, jobs.id)
$$;

-- False if the job is no longer this attempt's. `_last` ends the job in the same commit.
CREATE FUNCTION worker_append(_job bigint, _attempt integer, _device text, _result jsonb, _last boolean)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
DECLARE
    r results := jsonb_populate_record(NULL::results, _result);
    held record;
    made bigint;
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
    ELSIF r.benchmark <> ALL(held.benchmarks) THEN
        RAISE 'job % does not ask for %', _job, r.benchmark;
    END IF;
    INSERT INTO results (run, pool, job, attempt, device, benchmark, verdict, change, low, high, base_us, head_us,
                         engine, detail, threshold, coverage_lost, base_plan, head_plan, flops, bytes,
                         base_statistics, head_statistics, conditions, undo)
    VALUES (held.run, held.pool, _job, _attempt, _device, r.benchmark, r.verdict, r.change, r.low, r.high, r.base_us,
            r.head_us, r.engine, left(r.detail, 20000), r.threshold, r.coverage_lost, r.base_plan, r.head_plan,
            r.flops, r.bytes, r.base_statistics, r.head_statistics, r.conditions, coalesce(r.undo, '{}'))
    ON CONFLICT DO NOTHING RETURNING id INTO made;
    IF made IS NOT NULL AND _result -> 'samples' <> '[]' THEN
        INSERT INTO samples (result, set_up, base, head)
        SELECT made, number - 1, base, head
        FROM ROWS FROM (jsonb_to_recordset(_result -> 'samples') AS (base float8[], head float8[]))
             WITH ORDINALITY AS taken (base, head, number);
    END IF;
    RETURN true;
END $$;

-- `_ending` is done, failed, or returned (which counts as no failure).
CREATE FUNCTION worker_release(_job bigint, _attempt integer, _device text, _ending text, _error text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    PERFORM worker_device(_device);
    UPDATE jobs SET lease_until = NULL, sent_at = NULL, error = left(_error, 2000),
        failures = failures + (_ending = 'failed')::integer,
        finished_at = CASE WHEN _ending = 'done' THEN now() END,
        state = CASE _ending WHEN 'done' THEN 'done' WHEN 'failed' THEN after_failure(failures) ELSE 'queued' END
    WHERE id = _job AND (attempt, device, state) IS NOT DISTINCT FROM (_attempt, _device, 'running');
END $$;

CREATE FUNCTION after_failure(earlier_failures integer) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN earlier_failures + 1 < 3 THEN 'queued' ELSE 'abandoned' END;
