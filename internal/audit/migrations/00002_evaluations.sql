-- +goose NO TRANSACTION
-- +goose Up
CREATE TABLE IF NOT EXISTS airlock.evaluations (
    run_at DateTime64(3),
    model String,
    source String,
    rows UInt64,
    accuracy Float64,
    precision Float64,
    recall Float64,
    f1 Float64,
    false_alarm_rate Float64,
    report String
) ENGINE = ReplacingMergeTree
ORDER BY (run_at, model, source)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 30;
