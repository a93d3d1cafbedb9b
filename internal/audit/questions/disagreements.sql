-- The latest jobs whose measured tier is not the predicted one.
SELECT submitted_at AS time, id, agent, predicted_tier, measured_tier, command
FROM airlock.jobs
WHERE id IN (
    SELECT DISTINCT id FROM airlock.jobs_stored
    WHERE measured_tier != '' AND predicted_tier != '' AND measured_tier != predicted_tier
        AND submitted_at >= {since:DateTime64(6, 'UTC')} AND submitted_at < {until:DateTime64(6, 'UTC')}
    ORDER BY id DESC
    LIMIT {limit:UInt32}
) AND measured_tier != '' AND measured_tier != predicted_tier
ORDER BY id DESC
