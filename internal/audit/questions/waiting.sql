-- How long held jobs waited, in seconds, by tier and by how the wait ended.
SELECT tier, outcome, count() AS count, round(quantile(0.5)(seconds), 1) AS median, round(quantile(0.95)(seconds), 1) AS p95, round(max(seconds), 1) AS longest
FROM (
    SELECT tier, decision AS outcome, waited_seconds AS seconds
    FROM airlock.approvals
    WHERE decision IN ('approve', 'reject', 'expire') AND {{.Covers "recorded_at"}} AND {{.Owns "job_id"}}
    UNION ALL
    SELECT tier, 'waiting', dateDiff('millisecond', assumeNotNull(checked_at), now64(6)) / 1000
    FROM airlock.jobs
    WHERE id IN (SELECT id FROM airlock.jobs_stored WHERE status = 'awaiting_approval' AND {{.Owns "id"}})
        AND status = 'awaiting_approval' AND change_status != 'approved' AND checked_at IS NOT NULL
)
GROUP BY tier, outcome
ORDER BY indexOf(['low', 'medium', 'high', 'critical'], tier), outcome
LIMIT {{.Limit}}
