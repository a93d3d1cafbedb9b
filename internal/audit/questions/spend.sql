-- What each agent used and spent.
SELECT agent, count() AS jobs, round(sum(spend), 6) AS spend, round(sum(cpu_seconds), 3) AS cpu_seconds, sum(egress_bytes) AS egress_bytes
FROM airlock.jobs
WHERE submitted_at >= {since:DateTime64(6, 'UTC')} AND submitted_at < {until:DateTime64(6, 'UTC')}
GROUP BY agent
ORDER BY spend DESC, agent
LIMIT {limit:UInt32}
