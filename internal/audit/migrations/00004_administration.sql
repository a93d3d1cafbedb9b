-- +goose NO TRANSACTION
-- +goose Up
ALTER TABLE airlock.jobs_stored
    ADD COLUMN IF NOT EXISTS sent_by LowCardinality(String) AFTER agent,
    ADD COLUMN IF NOT EXISTS turn String AFTER session,
    ADD COLUMN IF NOT EXISTS traceparent String AFTER turn,
    ADD COLUMN IF NOT EXISTS background Bool AFTER dry_run,
    ADD COLUMN IF NOT EXISTS image LowCardinality(String) AFTER lane_reason,
    ADD COLUMN IF NOT EXISTS image_digest LowCardinality(String) AFTER image,
    ADD COLUMN IF NOT EXISTS stdout_sha256 String AFTER stderr_bytes,
    ADD COLUMN IF NOT EXISTS stderr_sha256 String AFTER stdout_sha256,
    ADD COLUMN IF NOT EXISTS stdout String CODEC(ZSTD) AFTER stderr_sha256,
    ADD COLUMN IF NOT EXISTS stderr String CODEC(ZSTD) AFTER stdout;

CREATE OR REPLACE VIEW airlock.jobs AS SELECT * EXCEPT seal FROM airlock.jobs_stored FINAL
SETTINGS do_not_merge_across_partitions_select_final = 1;

-- A job's row has only its latest state, so the feed takes each event's from its link.
ALTER TABLE airlock.chain
    ADD COLUMN IF NOT EXISTS agent LowCardinality(String) AFTER job_id,
    ADD COLUMN IF NOT EXISTS status LowCardinality(String) AFTER agent,
    ADD COLUMN IF NOT EXISTS change_status LowCardinality(String) AFTER status,
    ADD COLUMN IF NOT EXISTS tier LowCardinality(String) AFTER change_status,
    ADD COLUMN IF NOT EXISTS policy_version LowCardinality(String) AFTER tier,
    ADD COLUMN IF NOT EXISTS admin_events UInt32 AFTER approvals;

CREATE TABLE IF NOT EXISTS airlock.admin_events_stored (
    time DateTime64(6, 'UTC'),
    actor String,
    action LowCardinality(String),
    subject String,
    detail String,
    count UInt64,
    policy_version LowCardinality(String),
    job_id String,
    agent LowCardinality(String),
    attempt UInt32,
    recorded_at DateTime64(6, 'UTC'),
    sequence UInt64,
    position UInt32,
    seal FixedString(16) CODEC(NONE)
) ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMM(recorded_at)
ORDER BY (recorded_at, sequence, position)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 30;

CREATE VIEW IF NOT EXISTS airlock.admin_events AS SELECT * EXCEPT seal FROM airlock.admin_events_stored FINAL
SETTINGS do_not_merge_across_partitions_select_final = 1;

-- A policy can be in force for longer than the audit keeps events, so this table never expires.
CREATE TABLE IF NOT EXISTS airlock.policies_stored (
    version String,
    agent String,
    text String,
    seal FixedString(16) CODEC(NONE)
) ENGINE = ReplacingMergeTree
ORDER BY version
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 30;

CREATE VIEW IF NOT EXISTS airlock.policies AS SELECT * EXCEPT seal FROM airlock.policies_stored FINAL;
