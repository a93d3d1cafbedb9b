package audit

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestSearch(t *testing.T) {
	l, now := newLedger(t), time.Now()
	l.exec(t, "SYSTEM STOP MERGES airlock.jobs_stored") // so that each job keeps the row of its earlier state
	var sent, ended []*record.Event
	for i := range 30 {
		e := applied(fmt.Sprintf("0123456789%02d", i), now.AddDate(0, 0, 3*(i-30)))
		e.Job.Request.Command, e.Job.Result.Session = fmt.Sprintf("echo Ünï_%d", i), new(fmt.Sprint("s", i%10))
		earlier := proto.CloneOf(e)
		earlier.Job.Result.Status, earlier.Job.Result.ChangeStatus, earlier.Changes = pb.StatusRunning, pb.ChangeNone, nil
		sent = append(sent, earlier)
		if i != 1 {
			ended = append(ended, e)
		}
	}
	l.write(t, sent...)
	l.write(t, ended...)
	for want, q := range map[string]*pb.Search{
		"29 28 more": {},
		"27 26 more": {Before: "012345678928"},
		"01":         {Status: pb.StatusRunning},
		"21 11":      {Session: "s1", Status: pb.ChangeApplied},
		"17":         {Text: "üNÏ_17"},
		"29 28":      {Since: timestamppb.New(now.AddDate(0, 0, -7))},
		"00":         {Until: timestamppb.New(now.AddDate(0, 0, -88))},
		"05":         {Text: "012345678905"},
		"07":         {Path: "/w/d/012345678907"},
		"08":         {Path: "d/012345678908"},
		"02 00":      {Path: "/w/d/", Before: "012345678903"},
		"23 13 more": {Path: oddPath, Session: "s3", Agent: "bot"},
		"":           {Text: "%' OR 1 --\\"},
	} {
		jobs, more, err := l.Search(t.Context(), q, 2)
		check(t, err)
		var got []string
		for _, j := range jobs {
			got = append(got, j.Id[10:])
		}
		if more {
			got = append(got, "more")
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%v: got %q, want %q", q, got, want)
		}
	}
}

// BenchmarkSearch finds a page among as many jobs, and as many changes, as -audit.rows says.
func BenchmarkSearch(b *testing.B) {
	l := newLedger(b)
	l.fill(b, *benchRows)
	for name, q := range map[string]*pb.Search{
		"newest": {}, "agent": {Agent: "agent-7"}, "no session": {Session: "none"}, "status": {Status: pb.StatusAwaitingApproval},
		"no status": {Status: pb.StatusExpired}, "text": {Text: "pkg123/"}, "no text": {Text: "terraform"},
		"file": {Path: "/work/repo7/pkg7/file0.go"}, "tree": {Path: "/work"}, "name": {Path: "pkg7/file0.go"},
		"agent and tree": {Agent: "agent-7", Path: "/work/repo7"}, "long ago": {Until: timestamppb.New(time.Now().AddDate(0, -6, 0))},
	} {
		b.Run(name, func(b *testing.B) {
			before := l.serverCPU(b)
			for b.Loop() {
				_, _, err := l.Search(b.Context(), q, 100)
				check(b, err)
			}
			b.ReportMetric(float64((l.serverCPU(b)-before).Milliseconds())/float64(b.N), "cpu-ms/op")
		})
	}
}
