-- Each side's measured error against the reference, as the least tolerance that it would pass.
ALTER TABLE results ADD COLUMN base_error double precision, ADD COLUMN head_error double precision;
