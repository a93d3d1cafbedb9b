-- Disagreements as training examples: each command once, with the highest tier measured for it.
-- A run that failed or was blocked shows less than its command would do, so it only ever raises a tier.
WITH ['low', 'medium', 'high', 'critical'] AS tiers
SELECT command, tiers[max(indexOf(tiers, measured_tier))] AS tier
FROM airlock.jobs
WHERE measured_tier != '' AND predicted_tier != '' AND trimBoth(command) != ''
    AND (indexOf(tiers, measured_tier) > indexOf(tiers, predicted_tier)
        OR exit_code = 0 AND workspace != '' AND egress_bytes = 0 AND id NOT IN (SELECT job_id FROM airlock.findings WHERE severity != 'low' AND layer != 'filesystem' OR blocked))
    AND submitted_at >= {since:DateTime64(6, 'UTC')} AND submitted_at < {until:DateTime64(6, 'UTC')}
GROUP BY command
HAVING tier != argMax(predicted_tier, id)
ORDER BY command
LIMIT {limit:UInt32}
