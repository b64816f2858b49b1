-- A pasted row was named OP/default/params, and a harness's HARNESS/default/OP(params), so they shared no chart.
-- The pasted one takes the name under which exactly one harness of its repository has stored the same row.
WITH pasted AS (
    SELECT results.id, repo, run, pool,
           CASE WHEN engine IN ('test-backend-ops', 'llama-bench') THEN format('%s(%s)', parts[1], parts[2])
                ELSE concat_ws('/', parts[1], parts[2]) END AS row_name
    FROM results JOIN runs ON runs.id = run, regexp_match(benchmark, '^([^/]+)/default(?:/(.*))?$') AS parts
    WHERE conditions ->> 'pairing' = 'unpaired' AND parts IS NOT NULL
), harnessed AS (
    SELECT repo, substring(benchmark FROM '^[^/]+/default/(.*)$') AS row_name, min(benchmark) AS benchmark
    FROM results JOIN runs ON runs.id = run
    WHERE engine = 'command' AND repo IN (SELECT repo FROM pasted)
    GROUP BY 1, 2 HAVING count(DISTINCT benchmark) = 1
), names AS (
    SELECT DISTINCT ON (run, pool, benchmark) id, repo, pool, benchmark FROM pasted JOIN harnessed USING (repo, row_name)
    WHERE NOT EXISTS (SELECT FROM results taken
                      WHERE (taken.run, taken.pool, taken.benchmark) = (pasted.run, pasted.pool, harnessed.benchmark))
    ORDER BY run, pool, benchmark, id
), indexed AS (
    UPDATE regressions SET benchmark = names.benchmark FROM names WHERE result = names.id
), accepted AS (
    UPDATE accepted_regressions SET benchmark = names.benchmark FROM names JOIN results USING (id)
    WHERE (accepted_regressions.repo, accepted_regressions.pool, accepted_regressions.benchmark)
        = (names.repo, names.pool, results.benchmark)
)
UPDATE results SET benchmark = names.benchmark FROM names WHERE results.id = names.id;
