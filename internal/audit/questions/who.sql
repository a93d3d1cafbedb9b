-- Who changed a path, or anything beneath it, and who approved that. A change is in a span if it was made, decided,
-- applied or undone then, and its time is the last of those.
WITH
    {{quote .Subject}} AS wanted,
    touched AS (
        SELECT DISTINCT recorded_at, job_id, attempt, op, path, old_path
        FROM airlock.changes_stored
        WHERE (path = wanted OR startsWith(path, wanted || '/') OR old_path = wanted OR old_path != '' AND startsWith(old_path, wanted || '/'))
            AND {{.Owns "job_id"}} AND recorded_at < {{.To}}
            {{- if not .Since.IsZero}}
            AND (recorded_at >= {{.From}} OR job_id IN (
                SELECT id FROM airlock.jobs_stored
                WHERE submitted_at < {{.From}} AND recorded_at >= {{.From}}
                    AND (recorded_at < {{.To}} OR {{.Covers "ifNull(applied_at, recorded_at)"}})
                UNION ALL
                SELECT job_id FROM airlock.approvals_stored WHERE {{.Covers "recorded_at"}}))
            {{- end}}
        ORDER BY recorded_at DESC, path, job_id
        LIMIT {{.Limit}}
    )
SELECT arrayMax(moments) AS time, * EXCEPT moments FROM (
    SELECT
        arrayFilter(at -> {{.Covers "at"}}, arrayConcat([t.recorded_at], if(t.attempt = j.attempt, j.moments, []), a.moments)) AS moments,
        t.op AS op, t.path AS path, t.old_path AS old_path, j.agent AS agent, t.job_id AS job_id,
        if(t.attempt = j.attempt, j.change_status, 'discarded') AS change_status, a.reviewers AS approved_by, j.command AS command
    FROM touched AS t
    LEFT JOIN (
        SELECT id, agent, attempt, change_status, command, [recorded_at, ifNull(applied_at, recorded_at)] AS moments
        FROM airlock.jobs WHERE id IN (SELECT job_id FROM touched)
    ) AS j ON j.id = t.job_id
    LEFT JOIN (
        SELECT job_id, attempt, arraySort(groupUniqArrayIf(reviewer, decision IN ('approve', 'auto'))) AS reviewers, groupArray(recorded_at) AS moments
        FROM airlock.approvals
        WHERE job_id IN (SELECT job_id FROM touched) AND kind != 'network'
        GROUP BY job_id, attempt
    ) AS a ON a.job_id = t.job_id AND a.attempt = t.attempt
)
WHERE notEmpty(moments)
ORDER BY time DESC, path
