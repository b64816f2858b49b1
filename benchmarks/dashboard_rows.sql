-- This script makes up a farm for benchmarks/dashboard.py: ten pools, fifty benchmarks,
-- and a run for each of {commits} commits.
-- Every commit changes one of five kernels. Every 97th slows one vendor down, and four in five of those are undone.
SET LOCAL session_replication_role = replica;
SELECT setseed(0.5);

INSERT INTO repos (name, url, main_branch, suite) VALUES ('made-up', '/nowhere', 'main', 'vkfarm.toml');

CREATE TEMPORARY TABLE cards ON COMMIT DROP AS
SELECT * FROM jsonb_to_recordset({pools}) AS cards (number int, key text, vendor text, name text);
INSERT INTO pools (key, vendor, name, driver, os, software, capabilities)
SELECT key, vendor, name, 'fiction 1.0', 'Linux', false, jsonb_build_object() FROM cards;
INSERT INTO devices (key, pool, host, slot, engines, online_until, connected_until)
SELECT key, key, 'host-' || number, 'slot', ARRAY['vulkan'], '9000-01-01', '9000-01-01' FROM cards;

CREATE TEMPORARY TABLE line ON COMMIT DROP AS
SELECT n, md5(n::text) || '00000000' AS hash, CASE WHEN n > 1 THEN md5((n - 1)::text) || '00000000' END AS parent
FROM generate_series(1, {commits}) AS n;
INSERT INTO commits
SELECT hash, 'Change ' || n, 'Nobody', now() - ({commits} - n) * interval '1 h', array_remove(ARRAY[parent], NULL) FROM line;
INSERT INTO main_commits SELECT 'made-up', n - 1, hash FROM line;
INSERT INTO runs (id, kind, repo, request, stage, head, base, compiler, created_at) OVERRIDING SYSTEM VALUE
SELECT n, 'compare', 'made-up', jsonb_build_object(
           'commit', hash, 'selection', jsonb_build_object('only', '[]'::jsonb, 'devices', '[]'::jsonb)),
       'planned', hash, parent, 'glslc ' || n / 400, now() - ({commits} - n) * interval '1 h' FROM line;
UPDATE migrations SET applied_at = now() - {commits} * interval '1 h';
INSERT INTO run_pools (run, pool, expected) SELECT n, key, 50 FROM line, cards;
INSERT INTO jobs (id, run, pool, priority, payload, state, started_at, finished_at) OVERRIDING SYSTEM VALUE
SELECT 10 * n + number, n, key, 3, jsonb_build_object('version', 1), 'done',
       now() - ({commits} - n) * interval '1 h' - interval '9 s', now() - ({commits} - n) * interval '1 h'
FROM line, cards;

CREATE TEMPORARY TABLE cells ON COMMIT DROP AS
SELECT key, number, kernel, variant, format('kernel%s/%s/M=%s,N=4096,K=4096', kernel, variant, size) AS benchmark,
       size * (1 + number / 3.0) * (1 + random() / 4) AS time, size * 3.4e7 AS flops
FROM cards, generate_series(0, 4) AS kernel, unnest(ARRAY['default', 'a', 'b', 'c', 'd']) AS variant,
     unnest(ARRAY[64, 512]) AS size;

INSERT INTO results (run, pool, benchmark, job, verdict, change, low, high, base_us, head_us, engine, threshold,
                     base_plan, head_plan, flops, bytes)
SELECT n, key, benchmark, CASE WHEN change IS NOT NULL THEN 10 * n + number END,
       CASE WHEN change > 0.01 THEN 'slower' WHEN change < -0.01 THEN 'faster' WHEN change IS NULL THEN 'unchanged'
            ELSE 'same' END,
       change, change - 0.002, change + 0.002, time + 0 * change, time * (1 + coalesce(change, 0)), 'vulkan', 0.01,
       lpad((n - 1 - kernel + 5) / 5 || benchmark, 64, '0'), lpad((n - kernel + 5) / 5 || benchmark, 64, '0'),
       flops, flops / 50
FROM generate_series(1, {commits}) AS n, LATERAL (
    SELECT *, CASE WHEN kernel <> mod(n, 5) THEN NULL
                   WHEN mod(n, 97) = 0 AND mod(number, 3) = mod(n, 3) THEN 0.1
                   WHEN mod(n, 97) = 15 AND mod(number, 3) = mod(n, 3) AND mod(n / 97, 5) <> 1 THEN -0.091
                   ELSE (random() - 0.5) / 250 END AS change
    FROM cells OFFSET 0) AS measured;

INSERT INTO samples
SELECT id, replicate, array_fill(base_us, ARRAY[10]), array_fill(head_us, ARRAY[10])
FROM results, generate_series(0, 7) AS replicate WHERE run > {commits} - 100 AND change IS NOT NULL;
INSERT INTO untraced SELECT run, pool FROM run_pools WHERE mod(run, 97) = 0;
