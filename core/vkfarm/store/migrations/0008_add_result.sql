-- Stores a result and its samples, unless the run has it already. `_result` has a key for each column but the id.
-- It runs with its caller's rights, so a worker can use it only through `worker_append`.
CREATE FUNCTION add_result(_result jsonb) RETURNS void LANGUAGE plpgsql AS $$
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
END $$;

-- False if the job is no longer this attempt's. `_last` ends the job in the same commit.
CREATE OR REPLACE FUNCTION worker_append(_job bigint, _attempt integer, _device text, _result jsonb, _last boolean)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
DECLARE
    held record;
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
    ELSIF _result ->> 'benchmark' <> ALL(held.benchmarks) THEN
        RAISE 'job % does not ask for %', _job, _result ->> 'benchmark';
    END IF;
    PERFORM add_result(_result || jsonb_build_object(
        'run', held.run, 'pool', held.pool, 'job', _job, 'attempt', _attempt, 'device', _device,
        'detail', left(_result ->> 'detail', 20000)));
    RETURN true;
END $$;
