CREATE INDEX jobs_of_user ON jobs (user);
CREATE INDEX holdings_by_end ON holdings (ended);

-- A drained machine's jobs were once counted against the other machines alone.
UPDATE share_samples SET share = 1 WHERE share > 1;
