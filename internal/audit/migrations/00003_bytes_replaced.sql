-- +goose NO TRANSACTION
-- +goose Up
ALTER TABLE airlock.jobs_stored ADD COLUMN IF NOT EXISTS bytes_replaced Int64 AFTER bytes_deleted;

-- A view keeps the columns that it was made with.
CREATE OR REPLACE VIEW airlock.jobs AS SELECT * EXCEPT seal FROM airlock.jobs_stored FINAL
SETTINGS do_not_merge_across_partitions_select_final = 1;
