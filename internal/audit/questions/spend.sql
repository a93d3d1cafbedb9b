-- What each agent used and spent.
SELECT agent, count() AS jobs, round(sum(spend), 6) AS spend, round(sum(cpu_seconds), 3) AS cpu_seconds, sum(egress_bytes) AS egress_bytes
FROM airlock.jobs
WHERE {{.Covers "submitted_at"}} AND {{.Owns "id"}}
GROUP BY agent
ORDER BY spend DESC, agent
LIMIT {{.Limit}}
