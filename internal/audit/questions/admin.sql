-- The latest things that people did or were refused.
SELECT time, actor, action, subject, count, detail
FROM airlock.admin_events
WHERE {{.Covers "recorded_at"}} AND {{.Concerns}}
ORDER BY recorded_at DESC, sequence DESC
LIMIT {{.Limit}}
