-- Marks the calls that version 0.1.0 read from tables, so that reading a table again can look for them.
UPDATE traces SET row_key = 0
WHERE row_key IS NULL AND REPLACE(CAST(tags AS TEXT), ' ', '') LIKE '%"verdict.source":"table"%';
