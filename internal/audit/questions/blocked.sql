-- What a sandbox blocked, what a harm check saw blocked, and what a policy denied.
SELECT * FROM (
    SELECT DISTINCT time, toString(agent) AS agent, job_id, toString(layer) AS layer, toString(kind) AS what, target, detail
    FROM airlock.activity_stored
    WHERE blocked AND recorded_at >= {since:DateTime64(6, 'UTC')} AND recorded_at < {until:DateTime64(6, 'UTC')}
    UNION ALL
    SELECT DISTINCT recorded_at, toString(agent), job_id, toString(layer), 'finding', toString(check), detail
    FROM airlock.findings_stored
    WHERE blocked AND recorded_at >= {since:DateTime64(6, 'UTC')} AND recorded_at < {until:DateTime64(6, 'UTC')}
    UNION ALL
    SELECT DISTINCT recorded_at, toString(agent), id, 'policy', 'denied', command, message
    FROM airlock.jobs_stored
    WHERE status = 'denied' AND recorded_at >= {since:DateTime64(6, 'UTC')} AND recorded_at < {until:DateTime64(6, 'UTC')}
)
ORDER BY time DESC
LIMIT {limit:UInt32}
