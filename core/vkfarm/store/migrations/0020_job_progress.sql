-- `progress` is the step that a job's worker last reported. One from before `started_at` is an earlier attempt's.
ALTER TABLE jobs ADD progress text NOT NULL DEFAULT '', ADD progress_at timestamptz;

CREATE FUNCTION worker_progress(_job bigint, _attempt integer, _device text, _progress text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    PERFORM worker_device(_device);
    UPDATE jobs SET progress = left(_progress, 300), progress_at = now()
    WHERE id = _job AND (attempt, device, state) IS NOT DISTINCT FROM (_attempt, _device, 'running');
END $$;
