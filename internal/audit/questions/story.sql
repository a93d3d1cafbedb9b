-- All that is recorded of one job, in order.
WITH {{quote .Subject}} AS wanted
SELECT time, what, trimBoth(detail) AS detail FROM (
    SELECT assumeNotNull(step.1) AS time, step.2 AS rank, toUInt32(0) AS position, step.3 AS what, step.4 AS detail
    FROM airlock.jobs
    ARRAY JOIN [
        (submitted_at, 0, 'submitted', concat(agent, if(sent_by = '', '', ', sent by ' || sent_by), ': ', command, if(reason = '', '', ' (' || reason || ')'))),
        (if(label = '', NULL, submitted_at), 1, 'classified', concat(label, ', predicted tier ', predicted_tier)),
        (started_at, 2, 'started', concat(lane, ' lane, worker ', worker, ', attempt ', attempt)),
        (ran_at, 4, 'ran', ifNull(concat('exit code ', exit_code), '')),
        (checked_at, 5, 'checked', concat('measured tier ', measured_tier, ', final tier ', tier)),
        (applied_at, 9, 'applied', change_digest),
        (recorded_at, 10, toString(status), message)
    ] AS step
    WHERE id = wanted AND step.1 IS NOT NULL
    UNION ALL
    SELECT time, 3, position, concat(if(blocked, 'blocked ', ''), kind), arrayStringConcat(arrayConcat([target], arraySlice(args, if(kind = 'exec', 2, 1)), [detail]), ' ')
    FROM airlock.activity WHERE job_id = wanted
    UNION ALL
    SELECT DISTINCT recorded_at, 6, position, toString(op), if(old_path = '', path, concat(old_path, ' -> ', path))
    FROM airlock.changes_stored WHERE job_id = wanted
    UNION ALL
    SELECT recorded_at, 7, position, 'finding', concat(check, ' (', severity, '): ', detail)
    FROM airlock.findings WHERE job_id = wanted
    UNION ALL
    SELECT recorded_at, 8, position, toString(decision), concat('by ', reviewer, if(comment = '', '', ': ' || comment))
    FROM airlock.approvals WHERE job_id = wanted
    UNION ALL
    SELECT time, 8, position, toString(action), concat('by ', actor, if(detail = '', '', ': ' || detail))
    FROM airlock.admin_events WHERE job_id = wanted OR subject = wanted
)
WHERE {{.Covers "time"}}
ORDER BY time, rank, position
LIMIT {{.Limit}}
