package producer

import (
	"bytes"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/classifier"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestRouteReadsTheParsedCommand(t *testing.T) {
	var parser *classifier.Classifier // without a model it still parses
	const hidden = "gvisor"
	for command, want := range map[string]string{
		"echo git; cd sub": "", `g\it status`: ".", "command '/usr/bin/git' log | head": ".", "cd sub && git status": ". sub", "cd /w; git diff": ". /w",
		"cd a; cd b; git status": hidden, "ln -s a b; cd b; git status": hidden, `cd "$d"; git status`: hidden, "cd; git status": hidden,
		"cd ~/a; git status": hidden, "while cd a; do git status; done": hidden, "cd $(cat f); git log": hidden, "make": hidden,
	} {
		verdict := parser.Classify(command)
		verdict.Label, verdict.Score = classifier.Safe, 0
		job := &record.Job{Request: &pb.Request{Command: command}, Result: &pb.Result{}}
		route(job, verdict, policy.IsolationAuto)
		got := strings.Join(job.GitDirs, " ")
		if job.Result.Lane != pb.LaneNamespace {
			got = job.Result.Lane
		}
		if got != want {
			t.Errorf("%s: %q, want %q", command, got, want)
		}
	}
}

func FuzzReadRequest(f *testing.F) {
	for _, seed := range []string{"ls", `{"command":"ls","env":{"A":"1"}}`, "\xef\xbb\xbf{", `{"argv":[""]}`, "\xff"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		q, refusal := readRequest(nil, body)
		if _, err := proto.Marshal(&record.Job{Request: q, Result: &pb.Result{Error: refusal}}); err != nil {
			t.Fatalf("it could not be recorded: %v", err)
		}
		if refusal == nil && q.Command == string(body) && bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")) {
			t.Fatalf("%q would run as a command", body)
		}
	})
}
