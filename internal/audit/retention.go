package audit

import (
	"context"
	"fmt"
	"time"
)

var monthlyTables = []string{
	chainTable.name, jobsTable.name, activityTable.name, changesTable.name, findingsTable.name, approvalsTable.name,
	adminTable.name,
}

// Expire drops every month that ended before the cutoff. It first writes a
// sealed note of that, by which Verify tells retention from loss.
func (s *Store) Expire(ctx context.Context, cutoff time.Time) error {
	cutoff = cutoff.UTC()
	before := storable(time.Date(cutoff.Year(), cutoff.Month(), 1, 0, 0, 0, 0, time.UTC))
	var notes []retentionRow
	err := s.conn.Select(ctx, &notes, "SELECT log, max(sequence) AS through FROM airlock.chain WHERE recorded_at < "+literal(before)+" GROUP BY log")
	if err != nil {
		return fmt.Errorf("find the expired events: %w", err)
	}
	for i := range notes {
		notes[i].Before = before
	}
	type partition struct{ table, month string }
	var drops []partition
	for _, name := range monthlyTables {
		query := "SELECT DISTINCT _partition_id FROM airlock." + name + " WHERE _partition_id < ?"
		months, err := s.column(ctx, query, before.Format("200601"))
		if err != nil {
			return fmt.Errorf("find the expired months of %s: %w", name, err)
		}
		for _, month := range months {
			drops = append(drops, partition{name, month})
		}
	}
	if len(drops) == 0 {
		return nil
	}
	// A job can expire though none of its events does, so one note names no log.
	if err := retentionTable.insert(ctx, s, append(notes, retentionRow{Before: before})); err != nil {
		return err
	}
	for _, p := range drops {
		if err := s.conn.Exec(ctx, "ALTER TABLE airlock."+p.table+" DROP PARTITION ID ?", p.month); err != nil {
			return fmt.Errorf("drop the month %s of %s: %w", p.month, p.table, err)
		}
	}
	return nil
}
