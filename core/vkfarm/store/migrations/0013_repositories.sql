-- A removed repository keeps its runs. A fetch tells how far it has got, for as long as it goes on.
ALTER TABLE repos
    ADD removed_at        timestamptz,
    ADD fetch_progress    text NOT NULL DEFAULT '',
    ADD fetch_progress_at timestamptz;

-- The pool was retired while it owed the run results, and the run no longer waits for it.
ALTER TABLE run_pools ADD excused boolean NOT NULL DEFAULT false;

-- A git pack of what a commit adds to the main branch, so that a backup has it after its branch is deleted.
CREATE TABLE commit_packs (
    repo   text REFERENCES repos,
    commit text,
    pack   bytea NOT NULL,
    PRIMARY KEY (repo, commit)
);

-- The commits that a merge queue has made, each for one pull request.
CREATE TABLE merge_groups (
    repo   text REFERENCES repos,
    commit text,
    number integer NOT NULL,
    run    bigint NOT NULL REFERENCES runs,
    queued boolean NOT NULL DEFAULT true,
    PRIMARY KEY (repo, commit)
);

-- Jobs that a change of driver deleted had stayed in the totals.
INSERT INTO job_totals
SELECT pool, state, -sum(jobs), 0, NULL
FROM (SELECT pool, state, jobs FROM job_totals
      UNION ALL SELECT pool, state, -1 FROM jobs WHERE state NOT IN ('queued', 'running')) AS counted
GROUP BY pool, state HAVING sum(jobs) <> 0;
