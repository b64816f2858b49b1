-- The commit whose manifest a run borrowed, because neither of its sides has one.
CREATE TABLE manifest_fallbacks (
    run    bigint PRIMARY KEY REFERENCES runs,
    branch text NOT NULL,
    commit text NOT NULL
);
