-- Who changed a path, or anything beneath it, and who approved that.
WITH
    unhex({subject:String}) AS wanted,
    touched AS (
        SELECT DISTINCT recorded_at, job_id, attempt, op, path, old_path
        FROM airlock.changes_stored
        WHERE (path = wanted OR startsWith(path, wanted || '/') OR old_path = wanted OR old_path != '' AND startsWith(old_path, wanted || '/'))
            AND recorded_at >= {since:DateTime64(6, 'UTC')} AND recorded_at < {until:DateTime64(6, 'UTC')}
        ORDER BY recorded_at DESC, path, job_id
        LIMIT {limit:UInt32}
    )
SELECT
    t.recorded_at AS time, t.op AS op, t.path AS path, t.old_path AS old_path, j.agent AS agent, t.job_id AS job_id,
    if(t.attempt = j.attempt, j.change_status, 'discarded') AS change_status, a.reviewers AS approved_by, j.command AS command
FROM touched AS t
LEFT JOIN (
    SELECT id, agent, attempt, change_status, command FROM airlock.jobs WHERE id IN (SELECT job_id FROM touched)
) AS j ON j.id = t.job_id
LEFT JOIN (
    SELECT job_id, attempt, arraySort(groupUniqArray(reviewer)) AS reviewers
    FROM airlock.approvals
    WHERE job_id IN (SELECT job_id FROM touched) AND decision IN ('approve', 'auto') AND kind != 'network'
    GROUP BY job_id, attempt
) AS a ON a.job_id = t.job_id AND a.attempt = t.attempt
ORDER BY time DESC, path
