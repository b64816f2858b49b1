-- These are the notes that came with imported results, which follow them into a later run of the same commits.
ALTER TABLE runs ADD imported_notes text[] NOT NULL DEFAULT '{}';
UPDATE runs SET imported_notes = ARRAY(
    SELECT note FROM unnest(notes) AS note WHERE starts_with(note, 'From outside the farm: '))
WHERE id IN (SELECT run FROM run_pools WHERE source <> 'fleet');
