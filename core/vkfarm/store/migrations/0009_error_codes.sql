-- The cause of a refusal, where code acts on it. The values are those of `vkfarm.errors.ErrorCode`.
ALTER TABLE runs ADD COLUMN error_code text;

UPDATE runs SET error_code = 'no_manifest'
WHERE stage = 'refused' AND strpos(error, 'no such manifest in this revision') > 0;
