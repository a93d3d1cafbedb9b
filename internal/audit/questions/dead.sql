-- The jobs that kept killing their workers.
SELECT id, agent, recorded_at AS time, crashes, command
FROM airlock.jobs
WHERE id IN (SELECT id FROM airlock.jobs_stored WHERE error_code = 'dead_letter') AND status = 'failed' AND error_code = 'dead_letter'
ORDER BY id
