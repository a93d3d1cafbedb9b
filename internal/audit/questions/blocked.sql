-- What a sandbox blocked, what a harm check saw blocked, and what a policy denied.
SELECT * FROM (
    SELECT DISTINCT time, toString(agent) AS agent, job_id, toString(layer) AS layer, toString(kind) AS what, target, detail
    FROM airlock.activity_stored
    WHERE blocked AND {{.Covers "recorded_at"}} AND {{.Owns "job_id"}}
    UNION ALL
    SELECT DISTINCT recorded_at, toString(agent), job_id, toString(layer), 'finding', toString(check), detail
    FROM airlock.findings_stored
    WHERE blocked AND {{.Covers "recorded_at"}} AND {{.Owns "job_id"}}
    UNION ALL
    SELECT DISTINCT recorded_at, toString(agent), id, 'policy', 'denied', command, message
    FROM airlock.jobs_stored
    WHERE status = 'denied' AND {{.Covers "recorded_at"}} AND {{.Owns "id"}}
)
ORDER BY time DESC
LIMIT {{.Limit}}
