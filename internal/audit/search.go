package audit

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/secrets"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// A search first finds ids in jobs_stored, which is read from the newest row back and only as far as needed. Through
// the view it would merge every job's states first. Then it reads just those jobs in their latest state.

// conditions returns what a search asks of a job's row.
func conditions(q *pb.Search) string {
	all := []string{"true"}
	for column, value := range map[string]string{"agent": q.Agent, "session": secrets.Redact(q.Session), "turn": secrets.Redact(q.Turn)} {
		if value != "" {
			all = append(all, column+" = "+quote(value))
		}
	}
	if q.Status != "" {
		// A job's status and its change status can both be "failed", and the search matches either.
		all = append(all, fmt.Sprintf("(status = %s OR change_status = %[1]s)", quote(q.Status)))
	}
	if q.Since != nil {
		all = append(all, "submitted_at >= "+literal(q.Since.AsTime()))
	}
	if q.Until != nil {
		all = append(all, "submitted_at < "+literal(q.Until.AsTime()))
	}
	if q.Text != "" {
		all = append(all, mentions(q.Text))
	}
	return strings.Join(all, " AND ")
}

func mentions(text string) string {
	find := "positionCaseInsensitive" // several times as fast as ClickHouse's UTF-8 variant
	if strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII }) {
		find += "UTF8"
	}
	found := fmt.Sprintf("%s(command, %s) > 0 OR %[1]s(reason, %[2]s) > 0", find, quote(text))
	// Every id starts with 0. A few characters of one would match most jobs.
	if len(text) >= 10 && text[0] == '0' {
		found += " OR startsWith(id, " + quote(strings.ToUpper(text)) + ")"
	}
	return "(" + found + ")"
}

// changedBy returns a query for the job_id of each change at or below a path, or of a rename from there.
func changedBy(p string) string {
	p = secrets.Redact(path.Clean(p))
	match := fmt.Sprintf("(%%[1]s = %s OR startsWith(%%[1]s, %s))", quote(p), quote(strings.TrimSuffix(p, "/")+"/"))
	if !path.IsAbs(p) {
		match = fmt.Sprintf("(endsWith(%%[1]s, %s) OR position(%%[1]s, %s) > 0)", quote("/"+p), quote("/"+p+"/"))
	}
	// Apart, each half can use its own index.
	const from = "SELECT job_id FROM airlock.changes_stored WHERE "
	return from + fmt.Sprintf(match, "path") + " UNION ALL " + from + "old_path != '' AND " + fmt.Sprintf(match, "old_path")
}

// candidates returns, newest first, ids below before among which are the next jobs that match. An id may come twice.
func (s *Store) candidates(ctx context.Context, q *pb.Search, before string, limit int) ([]string, error) {
	from, where := "airlock.jobs_stored", conditions(q)
	switch {
	case q.Path != "" && where == "true":
		from = "(SELECT job_id AS id FROM (" + changedBy(q.Path) + "))"
	case q.Path != "":
		where += " AND id IN (" + changedBy(q.Path) + ")"
	}
	if before != "" {
		where += " AND id < " + quote(before)
	}
	return s.column(ctx, fmt.Sprintf("SELECT id FROM %s WHERE %s ORDER BY id DESC LIMIT %d", from, where, limit))
}

// Search returns the newest jobs that match, at most limit, and whether there are more.
func (s *Store) Search(ctx context.Context, q *pb.Search, limit int) (jobs []*pb.Result, more bool, err error) {
	// A job has a row for each state until ClickHouse merges them, and one for each path that it changed.
	before, rows := strings.ToUpper(q.Before), 4*(limit+1)
	for len(jobs) <= limit {
		found, err := s.candidates(ctx, q, before, rows)
		if err != nil {
			return nil, false, err
		}
		last := len(found) < rows
		for ids := range slices.Chunk(slices.Compact(found), limit+1) {
			page, err := s.listed(ctx, ids, conditions(q))
			if err != nil {
				return nil, false, err
			}
			jobs, before = append(jobs, page...), ids[len(ids)-1]
			if len(jobs) > limit {
				break
			}
		}
		if last {
			break
		}
		rows = min(8*rows, 1<<18)
	}
	return jobs[:min(len(jobs), limit)], len(jobs) > limit, nil
}

// listed returns those of the jobs whose latest state meets the conditions, with what a list shows of each.
func (s *Store) listed(ctx context.Context, ids []string, conditions string) (jobs []*pb.Result, err error) {
	var rows []jobRow
	err = s.conn.Select(ctx, &rows, `SELECT id, agent, leftUTF8(command, 2000) AS command, reason, workspace, session, turn, background,
		status, change_status, exit_code, message, tier, lane, submitted_at,
		files_created, files_modified, files_renamed, files_deleted, bytes_written, bytes_deleted, bytes_replaced
		FROM (SELECT * FROM airlock.jobs WHERE id IN `+tuple(ids)+` AND `+conditions+`) ORDER BY id DESC`)
	if err != nil {
		return nil, refusal(err)
	}
	for _, r := range rows {
		jobs = append(jobs, &pb.Result{
			Id: r.ID, Agent: r.Agent, Command: r.Command, Reason: r.Reason, Workspace: r.Workspace,
			Session: protocol.Optional(r.Session), Turn: protocol.Optional(r.Turn), Background: protocol.Optional(r.Background),
			Status: r.Status, ChangeStatus: r.ChangeStatus, ExitCode: r.ExitCode, Message: r.Message, Tier: r.Tier, Lane: r.Lane,
			SubmittedAt: timestamppb.New(r.SubmittedAt),
			// The row has no such column, but only a checkpoint is measured without an exit code.
			Checkpoint: protocol.Optional(r.Background && r.ExitCode == nil && (r.Status == pb.StatusCompleted || r.ChangeStatus != pb.ChangeNone)),
			Impact: &pb.Impact{
				FilesCreated: r.FilesCreated, FilesModified: r.FilesModified, FilesRenamed: r.FilesRenamed, FilesDeleted: r.FilesDeleted,
				BytesWritten: r.BytesWritten, BytesDeleted: r.BytesDeleted, BytesReplaced: r.BytesReplaced,
			},
		})
	}
	return jobs, nil
}

// AppliedSince returns, newest first, a session's jobs that were applied and whose runs ended at or after a time.
// Some may have been undone since. It looks at no job that was sent before the horizon.
func (s *Store) AppliedSince(ctx context.Context, agent, session string, since, horizon time.Time) ([]string, error) {
	where := conditions(&pb.Search{Agent: agent, Session: session, Status: pb.ChangeApplied, Since: timestamppb.New(horizon)})
	return s.column(ctx, "SELECT DISTINCT id FROM airlock.jobs_stored WHERE "+where+" AND ran_at >= "+literal(since)+" ORDER BY id DESC")
}
