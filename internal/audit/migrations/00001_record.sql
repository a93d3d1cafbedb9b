-- +goose NO TRANSACTION
-- +goose Up
-- Several monitors may run a migration at once, so each statement must bear repeating.
-- A row's key and partition follow from its event alone. Writing an event again
-- therefore replaces its rows, and the views, which read with FINAL, never show two.

CREATE TABLE IF NOT EXISTS airlock.jobs_stored (
    id String,
    agent LowCardinality(String),
    command String,
    reason String,
    workspace String,
    cwd String,
    session String,
    idempotency_key String,
    priority LowCardinality(String),
    dry_run Bool,
    status LowCardinality(String),
    change_status LowCardinality(String),
    exit_code Nullable(Int32),
    error_code LowCardinality(String),
    message String,
    limit_hit LowCardinality(String),
    label LowCardinality(String),
    score Float64,
    category LowCardinality(String),
    verdict_reasons Array(String),
    predicted_tier LowCardinality(String),
    measured_tier LowCardinality(String),
    tier LowCardinality(String),
    lane LowCardinality(String),
    lane_reason String,
    model_version LowCardinality(String),
    policy_version LowCardinality(String),
    pool LowCardinality(String),
    worker LowCardinality(String),
    attempt UInt32,
    crashes UInt32,
    wrote_network Bool,
    unenforced Array(String),
    change_digest String,
    gate LowCardinality(String),
    approvers Array(String),
    files_created Int64,
    files_modified Int64,
    files_renamed Int64,
    files_deleted Int64,
    bytes_written Int64,
    bytes_deleted Int64,
    stdout_bytes Int64,
    stderr_bytes Int64,
    cpu_seconds Float64,
    peak_memory_bytes Int64,
    egress_bytes Int64,
    activity_dropped Int64,
    spend Float64,
    submitted_at DateTime64(6, 'UTC'),
    queued_at Nullable(DateTime64(6, 'UTC')),
    started_at Nullable(DateTime64(6, 'UTC')),
    ran_at Nullable(DateTime64(6, 'UTC')),
    checked_at Nullable(DateTime64(6, 'UTC')),
    decided_at Nullable(DateTime64(6, 'UTC')),
    applied_at Nullable(DateTime64(6, 'UTC')),
    finished_at Nullable(DateTime64(6, 'UTC')),
    intake_ms Float64,
    classify_ms Float64,
    queue_ms Float64,
    sandbox_ms Float64,
    command_ms Float64,
    monitor_ms Float64,
    cold Bool,
    recorded_at DateTime64(6, 'UTC'),
    sequence UInt64,
    seal FixedString(16) CODEC(NONE),
    INDEX by_time submitted_at TYPE minmax GRANULARITY 1
) ENGINE = ReplacingMergeTree(sequence)
PARTITION BY toYYYYMM(submitted_at)
ORDER BY id
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 30;

CREATE VIEW IF NOT EXISTS airlock.jobs AS SELECT * EXCEPT seal FROM airlock.jobs_stored FINAL
SETTINGS do_not_merge_across_partitions_select_final = 1;

CREATE TABLE IF NOT EXISTS airlock.activity_stored (
    job_id String,
    agent LowCardinality(String),
    attempt UInt32,
    recorded_at DateTime64(6, 'UTC'),
    sequence UInt64,
    position UInt32,
    time DateTime64(6, 'UTC'),
    kind LowCardinality(String),
    layer LowCardinality(String),
    blocked Bool,
    target String,
    args Array(String),
    detail String,
    bytes_sent Int64,
    bytes_received Int64,
    seal FixedString(16) CODEC(NONE),
    INDEX by_time recorded_at TYPE minmax GRANULARITY 1
) ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMM(recorded_at)
ORDER BY (job_id, sequence, position)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 30;

CREATE VIEW IF NOT EXISTS airlock.activity AS SELECT * EXCEPT seal FROM airlock.activity_stored FINAL
SETTINGS do_not_merge_across_partitions_select_final = 1;

CREATE TABLE IF NOT EXISTS airlock.changes_stored (
    job_id String,
    agent LowCardinality(String),
    attempt UInt32,
    recorded_at DateTime64(6, 'UTC'),
    sequence UInt64,
    position UInt32,
    path String,
    op LowCardinality(String),
    kind LowCardinality(String),
    old_path String,
    size Int64,
    old_size Int64,
    mode UInt32,
    old_mode UInt32,
    hash String,
    link_target String,
    marks Array(String),
    metadata_only Bool,
    seal FixedString(16) CODEC(NONE),
    INDEX by_job job_id TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX by_old_path old_path TYPE minmax GRANULARITY 1
) ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMM(recorded_at)
ORDER BY (path, job_id, sequence, position)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 30;

CREATE VIEW IF NOT EXISTS airlock.changes AS SELECT * EXCEPT seal FROM airlock.changes_stored FINAL
SETTINGS do_not_merge_across_partitions_select_final = 1;

CREATE TABLE IF NOT EXISTS airlock.findings_stored (
    job_id String,
    agent LowCardinality(String),
    attempt UInt32,
    recorded_at DateTime64(6, 'UTC'),
    sequence UInt64,
    position UInt32,
    check LowCardinality(String),
    severity LowCardinality(String),
    layer LowCardinality(String),
    blocked Bool,
    detail String,
    seal FixedString(16) CODEC(NONE),
    INDEX by_time recorded_at TYPE minmax GRANULARITY 1
) ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMM(recorded_at)
ORDER BY (job_id, sequence, position)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 30;

CREATE VIEW IF NOT EXISTS airlock.findings AS SELECT * EXCEPT seal FROM airlock.findings_stored FINAL
SETTINGS do_not_merge_across_partitions_select_final = 1;

CREATE TABLE IF NOT EXISTS airlock.approvals_stored (
    job_id String,
    agent LowCardinality(String),
    attempt UInt32,
    recorded_at DateTime64(6, 'UTC'),
    sequence UInt64,
    position UInt32,
    decision LowCardinality(String),
    reviewer LowCardinality(String),
    kind LowCardinality(String),
    digest String,
    tier LowCardinality(String),
    comment String,
    waited_seconds Float64,
    seal FixedString(16) CODEC(NONE),
    INDEX by_time recorded_at TYPE minmax GRANULARITY 1
) ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMM(recorded_at)
ORDER BY (job_id, sequence, position)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 30;

CREATE VIEW IF NOT EXISTS airlock.approvals AS SELECT * EXCEPT seal FROM airlock.approvals_stored FINAL
SETTINGS do_not_merge_across_partitions_select_final = 1;

CREATE TABLE IF NOT EXISTS airlock.chain (
    log UInt64,
    sequence UInt64,
    recorded_at DateTime64(6, 'UTC'),
    job_id String,
    submitted_at Nullable(DateTime64(6, 'UTC')),
    activity UInt32,
    changes UInt32,
    findings UInt32,
    approvals UInt32,
    hash FixedString(16),
    previous FixedString(16),
    seal FixedString(16) CODEC(NONE)
) ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMM(recorded_at)
ORDER BY (log, sequence, job_id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 30;

CREATE TABLE IF NOT EXISTS airlock.retention (
    before DateTime64(6, 'UTC'),
    log UInt64,
    through UInt64,
    seal FixedString(16) CODEC(NONE)
) ENGINE = ReplacingMergeTree
ORDER BY (before, log, through)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 30;
