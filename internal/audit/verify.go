package audit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/airlock/airlock/internal/text"
)

// The kinds of problem.
const (
	Changed  = "changed"
	Missing  = "missing"
	Inserted = "inserted"
)

// maxProblems bounds the list, which a wrong key would fill with every row.
const maxProblems = 100

// Problem names a record that is not as it was written.
type Problem struct {
	Kind     string `json:"kind"`
	Table    string `json:"table"`
	JobID    string `json:"job_id"`
	Sequence uint64 `json:"sequence"`
	Detail   string `json:"detail"`
}

// Verification is the outcome of Verify.
type Verification struct {
	OK     bool  `json:"ok"`
	Events int64 `json:"events"`
	Rows   int64 `json:"rows"`
	// TailChecked is false if nothing outside ClickHouse said where the chain must end.
	TailChecked bool `json:"tail_checked"`
	// Problems holds the first of ProblemCount.
	Problems     []Problem `json:"problems"`
	ProblemCount int64     `json:"problem_count"`
}

type verifier struct {
	Verification
	store   *Store
	written *Position
	// What retention has dropped: the months before this time, and each log's links up to a sequence.
	before  time.Time
	dropped map[uint64]uint64
	sealed  int64
}

// Verify checks every seal, every link, and that each link's rows are there.
// Monitors may go on writing if written was read first; with nil, a cut-off
// tail goes unseen, and an event on its way may count as missing.
func (s *Store) Verify(ctx context.Context, written *Position) (*Verification, error) {
	if len(s.key) == 0 {
		return nil, errors.New("verifying needs the key that seals the audit; set clickhouse.chain_key or AIRLOCK_CLICKHOUSE_CHAIN_KEY")
	}
	v := &verifier{store: s, written: written, before: time.Unix(0, 0), dropped: map[uint64]uint64{}}
	v.TailChecked, v.Problems = written != nil, []Problem{}
	for _, step := range []func(context.Context) error{
		v.retention, v.chain, v.jobs,
		details(v, activityTable, "activity"), details(v, changesTable, "changes"),
		details(v, findingsTable, "findings"), details(v, approvalsTable, "approvals"),
		details(v, adminTable, "admin_events"), v.policies,
	} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	if v.sealed == 0 && v.Events > 0 {
		return nil, errors.New("not one seal in the audit holds: clickhouse.chain_key is not the key that it was written with, or all of it was replaced")
	}
	v.OK = v.ProblemCount == 0
	return &v.Verification, nil
}

func (v *verifier) report(kind, table, job string, sequence uint64, format string, args ...any) {
	v.ProblemCount++
	if v.ProblemCount <= maxProblems {
		v.Problems = append(v.Problems, Problem{kind, table, job, sequence, fmt.Sprintf(format, args...)})
	}
}

func (v *verifier) retention(ctx context.Context) error {
	return retentionTable.scan(ctx, v.store, "ORDER BY before", func(note *retentionRow, sealed bool) error {
		if !sealed {
			v.report(Inserted, "retention", "", note.Through, "a note that events expired was not written by Airlock")
			return nil
		}
		v.before, v.dropped[note.Log] = note.Before, max(v.dropped[note.Log], note.Through)
		return nil
	})
}

// chain walks the links in order.
func (v *verifier) chain(ctx context.Context) error {
	last := map[uint64]linkRow{} // by log; Hash is empty unless the link was sound
	gap := func(log, upTo uint64, what string) {
		if v.written != nil && log == v.written.Log {
			upTo = min(upTo, v.written.Sequence) // another monitor may still be writing later ones
		}
		if from := max(last[log].Sequence, v.dropped[log]) + 1; from <= upTo {
			v.report(Missing, "chain", "", from, "%s %s, from %d to %d", what, text.Count(int64(upTo-from+1), "event"), from, upTo)
		}
	}
	var unsealed []linkRow
	err := chainTable.scan(ctx, v.store, "ORDER BY log, sequence", func(link *linkRow, sealed bool) error {
		v.Events++
		before, known := last[link.Log]
		if !sealed {
			// A link with a bad seal advances the position only if it has the sequence that was expected next.
			if link.Sequence == max(before.Sequence, v.dropped[link.Log])+1 && (known || link.Sequence == 1 || v.dropped[link.Log] > 0) {
				last[link.Log] = linkRow{Sequence: link.Sequence}
			}
			if len(unsealed) < maxProblems {
				unsealed = append(unsealed, *link)
			} else {
				v.ProblemCount++
			}
			return nil
		}
		v.sealed++
		gap(link.Log, link.Sequence-1, "the chain lacks")
		if link.Sequence == before.Sequence+1 && before.Hash != "" && link.Previous != noHash && link.Previous != before.Hash {
			v.report(Changed, "chain", link.JobID, link.Sequence, "the event before it is not the one that it followed")
		}
		last[link.Log] = *link
		return nil
	})
	for _, link := range unsealed {
		kind := Changed
		if v.written != nil && link.Log == v.written.Log && link.Sequence > v.written.Sequence {
			kind = Inserted
		}
		v.report(kind, "chain", link.JobID, link.Sequence, "the link does not match its seal")
	}
	if err == nil && v.written != nil {
		gap(v.written.Log, v.written.Sequence, "the end of the chain is cut off: it lacks")
	}
	return err
}

// unsealed reports a row whose seal fails: as changed if the chain has a place for it.
func (v *verifier) unsealed(ctx context.Context, table string, at origin, what, place string, args ...any) error {
	var links uint64
	if v.ProblemCount < maxProblems {
		if err := v.store.conn.QueryRow(ctx, "SELECT count() FROM airlock.chain WHERE "+place, args...).Scan(&links); err != nil {
			return fmt.Errorf("read the chain: %w", err)
		}
	}
	if links > 0 {
		v.report(Changed, table, at.JobID, at.Sequence, "%s does not match its seal", what)
	} else {
		v.report(Inserted, table, at.JobID, at.Sequence, "%s was not written by Airlock", what)
	}
	return nil
}

// checkSeals counts a table's rows, and hands on those whose seal fails.
func checkSeals[R any](ctx context.Context, v *verifier, t table[R], unsealed func(row *R) error) error {
	return t.scan(ctx, v.store, "", func(row *R, sealed bool) error {
		v.Rows++
		if !sealed {
			return unsealed(row)
		}
		v.sealed++
		return nil
	})
}

// settled selects the links whose rows must be there. Rows are written before
// their link, but one query does not read two tables at the same instant.
func (v *verifier) settled() string {
	if v.written == nil {
		return "recorded_at < now() - 2"
	}
	return fmt.Sprintf("(log != %d OR sequence <= %d)", v.written.Log, v.written.Sequence)
}

// spill lets a comparison of two large tables use the disk.
const spill = " SETTINGS max_bytes_before_external_group_by = 500000000"

func (v *verifier) jobs(ctx context.Context) error {
	err := checkSeals(ctx, v, jobsTable, func(row *jobRow) error {
		return v.unsealed(ctx, "jobs", origin{JobID: row.ID, Sequence: row.Sequence}, "the row", "job_id = ?", row.ID)
	})
	if err != nil {
		return err
	}
	return v.shortfalls(ctx, `SELECT job_id, max(wanted) AS event, event AS want, max(found) AS have FROM (
		SELECT job_id, sequence AS wanted, toUInt64(0) AS found FROM airlock.chain WHERE submitted_at >= `+literal(v.before)+` AND `+v.settled()+`
		UNION ALL SELECT id, toUInt64(0), sequence FROM airlock.jobs_stored
	) GROUP BY job_id HAVING have < want`+spill, func(job string, event, _, have uint64) {
		if have == 0 {
			v.report(Missing, "jobs", job, event, "the job has no row")
		} else {
			v.report(Changed, "jobs", job, event, "the row was put back to the state of event %d", have)
		}
	})
}

func (v *verifier) policies(ctx context.Context) error {
	err := checkSeals(ctx, v, policiesTable, func(row *policyRow) error {
		return v.unsealed(ctx, "policies", origin{}, fmt.Sprintf("the policy %.40q", row.Version), "policy_version = ?", row.Version)
	})
	if err != nil {
		return err
	}
	return v.shortfalls(ctx, `SELECT toString(policy_version) AS job_id, min(sequence) AS event, toUInt64(1), toUInt64(0) FROM airlock.chain
		WHERE policy_version != '' AND policy_version NOT IN (SELECT version FROM airlock.policies_stored) AND `+v.settled()+`
		GROUP BY policy_version`, func(version string, event, _, _ uint64) {
		v.report(Missing, "policies", "", event, "the text of the policy %.40q is gone", version)
	})
}

// detail is a row that belongs to one event.
type detail interface{ source() origin }

func (o origin) source() origin { return o }

// details checks one of the tables whose rows a link counts, in its column of that name.
func details[R detail](v *verifier, t table[R], name string) func(context.Context) error {
	return func(ctx context.Context) error {
		err := checkSeals(ctx, v, t, func(row *R) error {
			at := (*row).source()
			return v.unsealed(ctx, name, at, fmt.Sprint("the row at position ", at.Position),
				"job_id = ? AND sequence = ? AND "+name+" > ?", at.JobID, at.Sequence, at.Position)
		})
		if err != nil {
			return err
		}
		return v.shortfalls(ctx, `SELECT job_id, sequence AS event, toUInt64(max(wanted)) AS want, sum(found) AS have FROM (
			SELECT job_id, sequence, `+name+` AS wanted, 0 AS found FROM airlock.chain
			WHERE `+name+` > 0 AND recorded_at >= `+literal(v.before)+` AND `+v.settled()+`
			UNION ALL SELECT job_id, sequence, toUInt32(0), 1 FROM airlock.`+t.name+` FINAL
		) GROUP BY job_id, sequence HAVING have < want`+spill, func(job string, event, want, have uint64) {
			v.report(Missing, name, job, event, "the event had %s, and has %d", text.Count(int64(want), "row"), have)
		})
	}
}

// shortfalls reports a problem for each row of a query, which gives a job, an event, and the expected and actual counts.
func (v *verifier) shortfalls(ctx context.Context, query string, report func(job string, event, want, have uint64)) error {
	var job string
	var event, want, have uint64
	visit := func() bool { report(job, event, want, have); return true }
	return failed("compare the chain with the tables", v.store.each(ctx, []any{&job, &event, &want, &have}, visit, query))
}
