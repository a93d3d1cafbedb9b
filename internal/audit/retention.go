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
	drops := map[string][]string{}
	for _, name := range monthlyTables {
		var months []struct {
			ID string `ch:"id"`
		}
		query := "SELECT DISTINCT _partition_id AS id FROM airlock." + name + " WHERE _partition_id < ?"
		if err := s.conn.Select(ctx, &months, query, before.Format("200601")); err != nil {
			return fmt.Errorf("find the expired months of %s: %w", name, err)
		}
		for _, month := range months {
			drops[name] = append(drops[name], month.ID)
		}
	}
	if len(drops) == 0 {
		return nil
	}
	// A job can expire though none of its events does, so one note names no log.
	if err := retentionTable.insert(ctx, s, append(notes, retentionRow{Before: before})); err != nil {
		return err
	}
	for name, months := range drops {
		for _, month := range months {
			if err := s.conn.Exec(ctx, "ALTER TABLE airlock."+name+" DROP PARTITION ID ?", month); err != nil {
				return fmt.Errorf("drop the month %s of %s: %w", month, name, err)
			}
		}
	}
	return nil
}

// literal writes a time as SQL.
func literal(t time.Time) string {
	return fmt.Sprintf("fromUnixTimestamp64Micro(toInt64(%d), 'UTC')", t.UnixMicro())
}
