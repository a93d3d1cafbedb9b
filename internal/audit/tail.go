package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	pageEvents = 1000
	pageRows   = 50_000
)

// ErrCursor says that a cursor is not one of this audit's.
var ErrCursor = errors.New("give the cursor of an event that 'airlock audit tail' printed")

// ParseCursor reads what Position.String wrote. The empty cursor is the start.
func ParseCursor(cursor string) (p Position, err error) {
	if cursor == "" {
		return p, nil
	}
	log, sequence, _ := strings.Cut(cursor, "-")
	if p.Log, err = strconv.ParseUint(log, 10, 64); err == nil {
		p.Sequence, err = strconv.ParseUint(sequence, 10, 64)
	}
	if err != nil {
		return p, fmt.Errorf("%.40q is not a cursor; %w", cursor, ErrCursor)
	}
	return p, nil
}

// Page is the events that follow a position. It has none if the audit has no more for now.
type Page struct {
	Events []Event
	// Next is the position to ask from next.
	Next Position
	// Skipped says that some events after the position are gone for good, so that the page starts after them.
	Skipped bool
	// Gap, if set, is the last of some events that should come next and are overdue.
	Gap *Position
}

// Tail returns the events after a position, in order. Monitors write side by side, so a later event can be stored before
// an earlier one. A page therefore never goes past a gap, unless the missing events can no longer come.
func (s *Store) Tail(ctx context.Context, after Position) (Page, error) {
	page, b := Page{Next: after}, s.NewBatch()
	links, err := load(ctx, s, chainTable, fmt.Sprintf("WHERE log > %d OR log = %[1]d AND sequence > %d ORDER BY log, sequence LIMIT %d",
		after.Log, after.Sequence, pageEvents))
	if err != nil {
		return page, err
	}
	if len(links) == 0 || links[0].Log != after.Log {
		if err := s.checkCursor(ctx, after); err != nil || len(links) == 0 {
			return page, err
		}
	}
	first, expected := links[0], uint64(1)
	if first.Log == after.Log {
		expected = after.Sequence + 1
	}
	if first.Sequence > expected {
		var expired uint64
		if err := s.conn.QueryRow(ctx, "SELECT max(through) FROM airlock.retention WHERE log = ?", first.Log).Scan(&expired); err != nil {
			return page, refusal(err)
		}
		if first.Sequence > expired+1 && first.Previous != noHash {
			if time.Since(first.RecordedAt) > time.Minute {
				page.Gap = &Position{first.Log, first.Sequence - 1}
			}
			return page, nil
		}
		page.Skipped = after != Position{}
	}
	var rows uint32
	for i, link := range links {
		if link.Log != first.Log || link.Sequence != first.Sequence+uint64(i) || rows > pageRows {
			break
		}
		b.links, rows = append(b.links, link), rows+link.Activity+link.Changes
	}
	jobs, err := b.load(ctx)
	if err != nil {
		return page, err
	}
	page.Events, page.Next = b.events(jobs), Position{first.Log, b.links[len(b.links)-1].Sequence}
	return page, nil
}

// checkCursor refuses a position that lies past the end of its log, from which events would be missed without a word.
func (s *Store) checkCursor(ctx context.Context, p Position) error {
	if p == (Position{}) {
		return nil
	}
	found, err := s.column(ctx, fmt.Sprintf(`(SELECT '' FROM airlock.chain WHERE log = %d AND sequence >= %d LIMIT 1)
		UNION ALL SELECT '' FROM airlock.retention WHERE log = %[1]d AND through >= %[2]d`, p.Log, p.Sequence))
	if err == nil && len(found) == 0 {
		err = fmt.Errorf("this audit has no event %s; %w", p, ErrCursor)
	}
	return err
}

func load[R any](ctx context.Context, s *Store, t table[R], clause string) (rows []R, err error) {
	err = t.scan(ctx, s, clause, func(row *R, _ bool) error {
		rows = append(rows, *row)
		return nil
	})
	return rows, err
}

// load reads the rows of the batch's links, and what their jobs asked for.
func (b *Batch) load(ctx context.Context) (map[string]jobRow, error) {
	var asked []jobRow
	err := errors.Join(
		loadDetails(ctx, b, activityTable, &b.activity, func(l linkRow) uint32 { return l.Activity }),
		loadDetails(ctx, b, changesTable, &b.changes, func(l linkRow) uint32 { return l.Changes }),
		loadDetails(ctx, b, findingsTable, &b.findings, func(l linkRow) uint32 { return l.Findings }),
		loadDetails(ctx, b, approvalsTable, &b.approvals, func(l linkRow) uint32 { return l.Approvals }),
		loadDetails(ctx, b, adminTable, &b.admin, func(l linkRow) uint32 { return l.AdminEvents }),
		b.store.conn.Select(ctx, &asked, "SELECT id, agent, session, command FROM airlock.jobs WHERE id IN "+jobsOf(b.links)),
	)
	jobs := map[string]jobRow{}
	for _, job := range asked {
		jobs[job.ID] = job
	}
	return jobs, err
}

func loadDetails[R any](ctx context.Context, b *Batch, t table[R], into *[]R, count func(linkRow) uint32) (err error) {
	var links []linkRow
	var span Span // servers' clocks differ, so times need not rise with the sequence
	for _, link := range b.links {
		if count(link) == 0 {
			continue
		}
		links = append(links, link)
		if len(links) == 1 || link.RecordedAt.Before(span.Since) {
			span.Since = link.RecordedAt
		}
		if !link.RecordedAt.Before(span.Until) {
			span.Until = link.RecordedAt.Add(time.Microsecond)
		}
	}
	if len(links) > 0 {
		*into, err = load(ctx, b.store, t, fmt.Sprintf("WHERE job_id IN %s AND %s AND sequence BETWEEN %d AND %d ORDER BY sequence, position",
			jobsOf(links), span.Covers("recorded_at"), links[0].Sequence, links[len(links)-1].Sequence))
	}
	return err
}

// jobsOf returns the links' jobs as a list in SQL.
func jobsOf(links []linkRow) string {
	var ids []string
	for _, link := range links {
		ids = append(ids, link.JobID)
	}
	slices.Sort(ids)
	return tuple(slices.Compact(ids))
}
