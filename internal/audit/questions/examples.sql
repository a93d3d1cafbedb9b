-- Disagreements as training examples: each command once, with the highest tier measured for it.
-- A run that failed or was blocked shows less than its command would do, so it only ever raises a tier.
-- A tier that the policy caused says nothing of the command: a protected path makes any write critical,
-- a disposable one makes a deletion medium, and a policy may allow writes outside the workspace.
WITH ['low', 'medium', 'high', 'critical'] AS tiers
SELECT command, tiers[max(indexOf(tiers, measured_tier))] AS tier
FROM airlock.jobs
WHERE measured_tier != '' AND predicted_tier != '' AND trimBoth(command) != ''
    AND id NOT IN (
        SELECT job_id FROM airlock.findings WHERE severity = 'critical' AND layer = 'filesystem'
        GROUP BY job_id HAVING min(`check` = 'protected_path'))
    AND (indexOf(tiers, measured_tier) > indexOf(tiers, predicted_tier)
        OR exit_code = 0 AND workspace != '' AND egress_bytes = 0
            AND id NOT IN (
                SELECT job_id FROM airlock.findings
                WHERE severity != 'low' AND layer != 'filesystem' OR blocked OR `check` = 'write_outside_workspace')
            AND (indexOf(tiers, measured_tier) > 2 OR id NOT IN (SELECT job_id FROM airlock.changes WHERE op = 'deleted')))
    AND {{.Covers "submitted_at"}} AND {{.Owns "id"}}
GROUP BY command
HAVING tier != argMax(predicted_tier, id)
ORDER BY command
LIMIT {{.Limit}}
