-- What an agent or a session did, oldest first, with what people did to it. A limit keeps the latest rows.
WITH
    (SELECT (groupArray(id), groupUniqArray(toString(agent)), groupArray(session), min(submitted_at)) FROM (
        SELECT DISTINCT id, agent, session, submitted_at FROM airlock.jobs_stored
        WHERE {{.Owns "id"}} {{with .Subject}} AND session = {{quote .}} {{end}} AND submitted_at < {{.To}} AND recorded_at >= {{.From}}
        ORDER BY id DESC
        LIMIT {{.Limit}}
    )) AS picked,
    ids AS (SELECT arrayJoin(picked.1))
SELECT time, who AS agent, picked.3[indexOf(picked.1, job)] AS session, job AS job_id, what, detail FROM (
    SELECT * FROM (
        SELECT step.1 AS time, step.2 AS rank, toString(agent) AS who, id AS job, step.3 AS what, step.4 AS detail
        FROM airlock.jobs
        ARRAY JOIN [
            (submitted_at, 0, 'submitted', concat(command, if(reason = '', '', ' (' || reason || ')'), if(sent_by = '', '', ', sent by ' || sent_by))),
            (recorded_at, 6, toString(status), message)
        ] AS step
        WHERE id IN ids
        UNION ALL
        SELECT min(time), 1, toString(agent), job_id, concat(if(blocked, 'blocked ', ''), kind),
            concat(trimBoth(concat(arrayStringConcat(args, ' '), ' ', target)), if(count() > 1, concat(' (', count(), ' times)'), ''))
        FROM airlock.activity WHERE job_id IN ids AND (blocked OR layer = 'network' OR kind IN ('input', 'signal'))
        GROUP BY agent, job_id, blocked, kind, args, target
        UNION ALL
        SELECT min(recorded_at), 2, toString(agent), job_id, toString(op),
            concat(arrayStringConcat(groupArraySorted(10)(shown), ', '), if(count() > 10, concat(' and ', count() - 10, ' more'), ''))
        FROM (
            SELECT DISTINCT recorded_at, agent, job_id, attempt, op, if(old_path = '', path, concat(old_path, ' -> ', path)) AS shown
            FROM airlock.changes_stored
            WHERE job_id IN ids AND recorded_at BETWEEN picked.4 AND (SELECT max(recorded_at) FROM airlock.jobs_stored WHERE id IN ids)
        ) GROUP BY agent, job_id, attempt, op
        UNION ALL
        SELECT recorded_at, 3, toString(agent), job_id, 'finding', concat(check, ' (', severity, '): ', detail)
        FROM airlock.findings WHERE job_id IN ids
        UNION ALL
        SELECT recorded_at, 4, toString(agent), job_id, toString(decision), concat('by ', reviewer, if(comment = '', '', ': ' || comment))
        FROM airlock.approvals WHERE job_id IN ids
        UNION ALL
        SELECT time, 5, if(has(picked.2, subject), subject, toString(agent)), job_id, toString(action),
            concat(subject, ' by ', actor, if(count > 1, concat(', ', count, ' times'), ''), if(detail = '', '', ': ' || detail))
        FROM airlock.admin_events
        WHERE {{.Covers "recorded_at"}} AND (subject IN ids OR job_id IN ids
            {{- if .Job}})
            {{- else if .Subject}} OR has(picked.2, subject) AND recorded_at >= picked.4)
            {{- else}} OR {{.Concerns}}){{end}}
    )
    WHERE {{.Covers "time"}}
    ORDER BY time DESC, rank DESC
    LIMIT {{.Limit}}
)
ORDER BY time, rank
