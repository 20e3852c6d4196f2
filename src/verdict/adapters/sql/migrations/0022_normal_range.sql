-- A chart is drawn from the calls themselves, so a look keeps no counts.
ALTER TABLE monitor_looks DROP COLUMN counts;

-- An incident without a severity is an alert. One that was not for the worse is a note.
UPDATE monitors SET monitor = REPLACE(REPLACE(monitor,
    '"direction":"better","state"', '"direction":"better","severity":"note","state"'),
    '"direction":"changed","state"', '"direction":"changed","severity":"note","state"');
UPDATE monitor_incidents SET incident = REPLACE(REPLACE(incident,
    '"direction":"better","state"', '"direction":"better","severity":"note","state"'),
    '"direction":"changed","state"', '"direction":"changed","severity":"note","state"');
UPDATE monitor_events SET event = REPLACE(REPLACE(event,
    '"direction":"better","state"', '"direction":"better","severity":"note","state"'),
    '"direction":"changed","state"', '"direction":"changed","severity":"note","state"');
