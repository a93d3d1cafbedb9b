-- The latest jobs whose measured tier is not the predicted one.
SELECT submitted_at AS time, id, agent, predicted_tier, measured_tier, command
FROM airlock.jobs
WHERE id IN (
    SELECT DISTINCT id FROM airlock.jobs_stored
    WHERE measured_tier != '' AND predicted_tier != '' AND measured_tier != predicted_tier
        AND {{.Covers "submitted_at"}} AND {{.Owns "id"}}
    ORDER BY id DESC
    LIMIT {{.Limit}}
) AND measured_tier != '' AND measured_tier != predicted_tier
ORDER BY id DESC
