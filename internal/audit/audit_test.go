package audit

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/tabular"
	"github.com/airlock/airlock/internal/testkit"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ledger is an audit with the event log's part played by a counter.
type ledger struct {
	*Store
	cfg        *config.Config
	clickhouse int
	at         Position
	previous   []byte
}

func newLedger(t testing.TB) *ledger {
	l := &ledger{cfg: config.Default(t.TempDir() + "/home"), at: Position{Log: 7}}
	for _, p := range testkit.Start(t, l.cfg).Processes() {
		if p.Name == "clickhouse" {
			l.clickhouse = p.PID
		}
	}
	var err error
	l.Store, err = Open(l.cfg.ClickHouse.URL, "fixture")
	check(t, err)
	t.Cleanup(l.Close)
	check(t, l.Migrate(t.Context()))
	return l
}

func (l *ledger) empty(t *testing.T) {
	for _, name := range append(slices.Clone(monthlyTables), retentionTable.name, policiesTable.name) {
		l.exec(t, "TRUNCATE TABLE "+name)
	}
	l.at.Sequence, l.previous = 0, nil
}

func (l *ledger) exec(t testing.TB, sql string) {
	t.Helper()
	check(t, l.conn.Exec(t.Context(), sql))
}

func (l *ledger) write(t *testing.T, events ...*record.Event) {
	batch := l.NewBatch()
	for _, event := range events {
		data, err := proto.Marshal(event)
		check(t, err)
		l.at.Sequence++
		check(t, batch.Add(Entry{l.at.Log, l.at.Sequence, event.Time.AsTime(), data, l.previous}))
		l.previous = data
	}
	check(t, batch.Write(t.Context()))
}

func (l *ledger) json(t *testing.T, sql string) string {
	t.Helper()
	var out strings.Builder
	check(t, l.Query(t.Context(), sql, nil, tabular.JSONLines(&out)))
	return strings.TrimSpace(out.String())
}

func (l *ledger) wantProblems(t *testing.T, want ...string) {
	t.Helper()
	v, err := l.Verify(t.Context(), &l.at)
	check(t, err)
	var got []string
	for _, p := range v.Problems {
		got = append(got, fmt.Sprint(p.Kind, " ", p.Table, " ", p.JobID, " ", p.Sequence))
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) || v.OK != (len(want) == 0) {
		t.Errorf("got %q, want %q\n%+v", got, want, v)
	}
}

const oddPath = "/w/it's \\ a\t{x:String} ? $1\n"

// applied is the one event of a job that was approved after 30 s.
func applied(id string, at time.Time) *record.Event {
	now, checked := timestamppb.New(at), timestamppb.New(at.Add(-30*time.Second))
	return &record.Event{
		Version: 1, JobId: id, Agent: "bot", Time: now, Attempt: 1,
		Job: &record.Job{Attempt: 1, MeasuredTier: "high", CheckedAt: checked, Request: &pb.Request{Command: "=purge"}, Result: &pb.Result{
			Id: id, Agent: "bot", Status: pb.StatusCompleted, ChangeStatus: pb.ChangeApplied, ExitCode: new(int32(0)), SubmittedAt: checked,
			Verdict: &pb.Verdict{Label: "safe", Tier: "low", Score: 0.25}, Usage: &pb.Usage{Spend: 1.5},
		}},
		Activity:  []*pb.Activity{{Kind: "connect", Layer: "network", Target: "example.invalid:443", Blocked: true}},
		Changes:   []*pb.Change{{Path: "/w/d/" + id, Op: "deleted"}, {Path: "/w/new", OldPath: oddPath, Op: "renamed"}},
		Findings:  []*pb.Finding{{Check: "deletion", Severity: "high", Layer: "filesystem"}},
		Decisions: []*record.Decision{{Decision: "approve", Reviewer: "owner", Kind: "changes", Tier: "high"}},
	}
}

func TestAudit(t *testing.T) {
	l := newLedger(t)
	for _, c := range []struct {
		name string
		test func(*testing.T, *ledger)
	}{
		{"fixture", testFixture}, {"secrets", testSecrets}, {"tampering", testTampering}, {"retention", testRetention},
		{"questions", testQuestions}, {"formats", testFormats}, {"restore", testRestore}, {"backup fixture", testBackupFixture},
		{"newer schema", testNewerSchema}, {"examples", testExamples}, {"incident", testIncident}, {"tail", testTail},
	} {
		t.Run(c.name, func(t *testing.T) {
			l.empty(t)
			c.test(t, l)
		})
	}
}

func testFixture(t *testing.T, l *ledger) {
	sql, err := os.ReadFile("testdata/record-v1.sql")
	check(t, err)
	for statement := range strings.Lines(string(sql)) {
		l.exec(t, statement)
	}
	l.at.Sequence = 1
	l.wantProblems(t)
	wrong := &Store{conn: l.conn, key: []byte("another")}
	if _, err := wrong.Verify(t.Context(), &l.at); err == nil || !strings.Contains(err.Error(), "chain_key") {
		t.Errorf("another key gave %v", err)
	}
}

func testSecrets(t *testing.T, l *ledger) {
	const url = "https://u:FAKEpw@example.invalid"
	e := applied("A", time.Now())
	e.Job.Request = &pb.Request{
		Argv: []string{"true", "--api-key", "FAKE0000", url}, Stdin: "FAKE", Env: map[string]string{"A": "FAKE"}, Files: map[string]string{"f": "FAKE"},
	}
	r := e.Job.Result
	r.Stdout, r.Stderr, r.Command, r.Reason, r.Message, r.Verdict.Reasons = "FAKE", "FAKE", url, url, url, []string{url}
	e.Activity[0].Target, e.Activity[0].Args, e.Activity[0].Detail = url, e.Job.Request.Argv, url
	e.Admin = &record.Admin{Action: record.JobCancel, Detail: url}
	e.Job.PolicyVersion, e.Job.Policy = "0123456789ab", []byte(`{"reason":"`+url+`"}`)
	e.Changes[0].LinkTarget, e.Findings[0].Detail, e.Decisions[0].Comment = url, url, url
	l.write(t, e)
	for _, name := range append(slices.Clone(monthlyTables[1:]), policiesTable.name) {
		if all := l.json(t, "SELECT * FROM "+name); strings.Contains(all, "FAKE") || !strings.Contains(all, "example.invalid") {
			t.Errorf("%s holds %s", name, all)
		}
	}
}

func testTampering(t *testing.T, l *ledger) {
	for _, id := range strings.Split("ABCDEFGH", "") {
		l.write(t, applied(id, time.Now()))
	}
	l.exec(t, "CREATE TABLE earlier ENGINE = Log AS SELECT * FROM jobs_stored WHERE id = 'G'")
	l.write(t, applied("G", time.Now()), applied("I", time.Now()))
	l.wantProblems(t)
	for _, sql := range []string{
		"ALTER TABLE jobs_stored UPDATE command = 'ls' WHERE id = 'A'",
		"ALTER TABLE approvals_stored UPDATE reviewer = 'other' WHERE job_id = 'B'",
		"ALTER TABLE changes_stored DELETE WHERE job_id = 'C' AND position = 1",
		"ALTER TABLE jobs_stored DELETE WHERE id IN ('D', 'G', 'I')",
		"INSERT INTO jobs_stored SELECT * FROM earlier",
		"INSERT INTO approvals_stored SELECT * REPLACE (1 AS position) FROM approvals_stored WHERE job_id = 'E'",
		"INSERT INTO jobs_stored SELECT * REPLACE ('Z' AS id) FROM (SELECT * FROM jobs_stored WHERE id = 'E')",
		"ALTER TABLE chain DELETE WHERE job_id IN ('F', 'I')",
		"ALTER TABLE chain UPDATE findings = 0 WHERE job_id = 'H'",
		"INSERT INTO retention (before, log, through) SELECT now() + INTERVAL 1 YEAR, 7, 100",
	} {
		l.exec(t, sql+" SETTINGS mutations_sync = 1")
	}
	l.exec(t, "DROP TABLE earlier")
	l.wantProblems(t, "changed jobs A 1", "changed approvals B 2", "missing changes C 3", "missing jobs D 4", "inserted approvals E 5",
		"inserted jobs Z 5", "missing chain  6", "changed chain H 8", "changed jobs G 9", "missing chain  10", "inserted retention  100")
}

func testRetention(t *testing.T, l *ledger) {
	month := func(m time.Month) time.Time { return time.Date(2025, m, 15, 0, 0, 0, 0, time.UTC) }
	straddling := applied("B", month(2))
	straddling.Job.Result.SubmittedAt = timestamppb.New(month(1))
	l.write(t, applied("A", month(1)), straddling, applied("C", month(2)), applied("D", month(3)))
	check(t, l.Expire(t.Context(), month(2)))
	if got := l.json(t, "SELECT arraySort(groupArray(id)) AS jobs, (SELECT count() FROM findings) AS n FROM jobs"); got != `{"jobs":["C","D"],"n":3}` {
		t.Errorf("retention left %s", got)
	}
	l.wantProblems(t)
	for _, name := range monthlyTables {
		l.exec(t, "ALTER TABLE "+name+" DROP PARTITION ID '202502'")
	}
	l.wantProblems(t, "missing chain  2")
}

func testQuestions(t *testing.T, l *ledger) {
	now := time.Now()
	held, dead := applied("C", now), applied("D", now)
	held.Job.Result.Status, held.Job.Result.Tier, held.Job.Result.ChangeStatus = pb.StatusAwaitingApproval, "medium", pb.ChangeHeld
	dead.Job.Result.Status, dead.Job.Result.Error = pb.StatusFailed, &pb.Error{Code: pb.CodeDeadLetter}
	for _, e := range []*record.Event{held, dead} {
		e.Activity, e.Changes, e.Decisions, e.Job.MeasuredTier, e.Job.Result.Usage = nil, nil, nil, "", nil
	}
	events := []*record.Event{applied("A", now.AddDate(0, 0, -3)), applied("B", now), held, dead}
	l.write(t, events...)
	l.at.Sequence = 0
	l.write(t, events...) // delivered again
	day := Span{Since: now.AddDate(0, 0, -1)}
	for _, c := range []struct {
		Question
		rows int
		has  string
	}{
		{Question{Name: "who", Subject: "/w/d/A"}, 1, `"job_id":"A","change_status":"applied","approved_by":["owner"]`},
		{Question{Name: "who", Subject: "/w/d"}, 2, `"path":"/w/d/B"`},
		{Question{Name: "who", Subject: oddPath, Span: day}, 1, `"op":"renamed"`},
		{Question{Name: "who", Subject: "/w/ne"}, 0, ""},
		{Question{Name: "who", Subject: "' OR 1 = 1 --"}, 0, ""},
		{Question{Name: "story", Subject: "B"}, 9, `"what":"approve","detail":"by owner"`},
		{Question{Name: "blocked", Span: day}, 1, `"job_id":"B","layer":"network"`},
		{Question{Name: "spend"}, 1, `{"agent":"bot","jobs":4,"spend":3,`},
		{Question{Name: "disagreements", Limit: 1}, 1, `"id":"B"`},
		{Question{Name: "examples"}, 1, `{"command":"=purge","tier":"high"}`},
		{Question{Name: "waiting"}, 2, `{"tier":"high","outcome":"approve","count":2,"median":30,`},
		{Question{Name: "dead"}, 1, `"id":"D"`},
	} {
		var out strings.Builder
		err := l.Ask(t.Context(), c.Question, tabular.JSONLines(&out))
		if got := out.String(); err != nil || strings.Count(got, "\n") != c.rows || !strings.Contains(got, c.has) {
			t.Errorf("%s %q: %v\n%s", c.Name, c.Subject, err, got)
		}
	}
}

func testExamples(t *testing.T, l *ledger) {
	job := func(id, predicted, measured, op string, findings ...*pb.Finding) *record.Event {
		e := applied(id, time.Now())
		e.Job.Request.Command, e.Job.Result.Workspace, e.Job.Result.Verdict.Tier, e.Job.MeasuredTier = id, "/w", predicted, measured
		e.Activity, e.Changes, e.Findings = nil, []*pb.Change{{Path: "/w/a", Op: op}}, findings
		return e
	}
	found := func(check, severity string) *pb.Finding {
		return &pb.Finding{Check: check, Severity: severity, Layer: "filesystem"}
	}
	l.write(t,
		job("protected", "medium", "critical", "modified", found("protected_path", "critical")),
		job("disposable", "high", "medium", "deleted"),
		job("outside", "high", "medium", "modified", found("write_outside_workspace", "low")),
		job("wiped", "medium", "critical", "deleted", found("protected_path", "critical"), found("wiped_workspace", "critical")),
		job("edited", "high", "medium", "modified"))
	var out strings.Builder
	check(t, l.Ask(t.Context(), Question{Name: "examples"}, tabular.JSONLines(&out)))
	if want := `{"command":"edited","tier":"medium"}` + "\n" + `{"command":"wiped","tier":"critical"}` + "\n"; out.String() != want {
		t.Errorf("got %s", &out)
	}
}

func testFormats(t *testing.T, l *ledger) {
	const sql = `SELECT ' =1+1' AS a, -1 AS b, 'x\x1b[2J\n' AS c, NULL AS d, [1.5, nan] AS e, toUInt64(9007199254740993) AS f, toDecimal32(1.25, 2) AS g, map('k', 1) AS h`
	var csv, table, parquet bytes.Buffer
	check(t, l.Query(t.Context(), sql, nil, tabular.CSV(&csv, ',')))
	check(t, l.Query(t.Context(), sql, nil, tabular.Table(&table)))
	if got := l.json(t, sql); got != `{"a":" =1+1","b":-1,"c":"x\u001b[2J\n","d":null,"e":[1.5,null],"f":9007199254740993,"g":1.25,"h":{"k":1}}` {
		t.Errorf("JSON: %s", got)
	}
	if !strings.HasPrefix(csv.String(), "a,b,c,d,e,f,g,h\n' =1+1,-1,") || !strings.Contains(table.String(), `x\x1b[2J\n`) {
		t.Errorf("CSV: %q, table: %q", &csv, &table)
	}
	l.write(t, applied("A", time.Now()), applied("B", time.Now().AddDate(0, 0, -3)))
	query, err := Export("jobs", Span{Since: time.Now().Add(-time.Hour)}, Whose{})
	check(t, err)
	check(t, Parquet(t.Context(), l.cfg.ClickHouse.HTTPURL, query, &parquet))
	if got := l.json(t, fmt.Sprintf("SELECT id, spend FROM format(Parquet, unhex('%x'))", parquet.Bytes())); got != `{"id":"A","spend":1.5}` {
		t.Errorf("Parquet reads back as %s", got)
	}
}

func testRestore(t *testing.T, l *ledger) {
	l.write(t, applied("A", time.Now()), applied("B", time.Now()))
	check(t, l.Backup(t.Context(), "whole"))
	if l.Backup(t.Context(), "whole") == nil || l.Backup(t.Context(), "../out") == nil || l.Restore(t.Context(), "absent") == nil {
		t.Error("a backup's name was taken twice, led out, or was not there, and no error said so")
	}
	other := newLedger(t)
	check(t, os.CopyFS(other.cfg.Home+"/backups/whole", os.DirFS(l.cfg.Home+"/backups/whole")))
	for range 2 {
		check(t, other.Restore(t.Context(), "whole"))
	}
	check(t, other.Migrate(t.Context()))
	other.at = l.at
	other.wantProblems(t)
	if all := "SELECT * FROM jobs ORDER BY id"; other.json(t, all) != l.json(t, all) {
		t.Errorf("the restored jobs are %s", other.json(t, all))
	}
}

// The backup has a row in each sealed table with every column set, so it holds all of the seals' encoding too.
func testBackupFixture(t *testing.T, l *ledger) {
	archive, err := zip.OpenReader("testdata/backup-v2.zip")
	check(t, err)
	defer func() { _ = archive.Close() }()
	check(t, os.CopyFS(l.cfg.Home+"/backups/fixture", archive))
	check(t, l.Restore(t.Context(), "fixture"))
	l.at.Sequence = 2 // the first has expired
	l.wantProblems(t)
	const sql = `SELECT id, command, status, reviewer, path, target, check
		FROM jobs, approvals, changes, activity, findings`
	if got, want := l.json(t, sql), `{"id":"J","command":"command","status":"status","reviewer":"reviewer","path":"path","target":"target","check":"check"}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func testNewerSchema(t *testing.T, l *ledger) {
	l.exec(t, "INSERT INTO goose_db_version (version_id, is_applied) SELECT 999, 1")
	if err := l.Migrate(t.Context()); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v", err)
	}
	check(t, l.Backup(t.Context(), "newer"))

	// An outside server starts like this, with the logins and no database.
	l.exec(t, "DROP DATABASE airlock SYNC")
	fresh, err := Open(l.cfg.ClickHouse.URL, "fixture")
	check(t, err)
	defer fresh.Close()
	check(t, fresh.Migrate(t.Context()))
	tables := l.json(t, "SHOW TABLES FROM airlock")
	if err := fresh.Restore(t.Context(), "newer"); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("the backup of a newer release gave %v", err)
	}
	check(t, fresh.Migrate(t.Context()))
	if after := l.json(t, "SHOW TABLES FROM airlock"); after != tables || !strings.Contains(tables, "jobs_stored") {
		t.Errorf("the tables were %s, and are %s", tables, after)
	}
}
