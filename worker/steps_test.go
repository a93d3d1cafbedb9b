//go:build linux

package worker

import (
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/secrets"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/sandbox"
	"github.com/airlock/airlock/worker/internal/session"
	"github.com/airlock/airlock/worker/internal/survey"
)

func planFor(q *pb.Request) plan {
	return plan{
		job:   &record.Job{Attempt: 1, Request: q, Result: &pb.Result{Id: "J", Agent: "bot", Lane: pb.LaneNamespace}},
		rules: policy.None("bot"), home: "/home/u", agentDir: "/state/bot", cache: &session.CacheView{Dir: "/state/bot/home"},
		resolved: true, mounts: policy.Mounts{Workspace: "/real/w"},
	}
}

func TestWhereAJobStarts(t *testing.T) {
	for want, c := range map[string]struct {
		request *pb.Request
		state   session.State
	}{
		"/real/w":      {&pb.Request{}, session.State{Workspace: "/other", Cwd: []byte("/other/d")}},
		"/real/w/kept": {&pb.Request{}, session.State{Workspace: "/real/w", Cwd: []byte("/real/w/kept")}},
		"/real/w/sub":  {&pb.Request{Cwd: "sub"}, session.State{Workspace: "/real/w", Cwd: []byte("/real/w/kept")}},
		"/real/w/d":    {&pb.Request{Workspace: "/link", Cwd: "/link/d"}, session.State{}},
		"/linked":      {&pb.Request{Workspace: "/link", Cwd: "/linked"}, session.State{}},
	} {
		p := planFor(c.request)
		p.state = c.state
		if got := p.directory(); got != want {
			t.Errorf("%v starts in %s, want %s", c.request, got, want)
		}
	}
}

func TestTheCommandFollowsThePlan(t *testing.T) {
	p := planFor(&pb.Request{
		Code: "print(1)", Language: "python", Timeout: "100h", Env: map[string]string{"A": "request"},
		Files: map[string]string{"/tmp/denied": "x", "./given": "y"},
	})
	p.withheld, p.state.Env = []string{"/tmp/denied"}, map[string][]byte{"A": []byte("session")}
	c, err := p.command()
	files := slices.Sorted(maps.Keys(c.Files))
	if err != nil || c.Timeout != p.rules.Limits.Timeout || c.Env[len(c.Env)-1] != "A=request" ||
		!slices.Equal(files, []string{"/run/airlock/main.py", "given"}) || !slices.Equal(c.Argv, []string{"python3", files[0]}) {
		t.Errorf("%+v, %v", c, err)
	}

	p = planFor(&pb.Request{Command: "a | b"})
	p.rules.Sandbox.Shell = false
	if _, err := p.command(); protocol.AsRefusal(err).GetCode() != pb.CodePolicyDenied {
		t.Errorf("a pipe without a shell: %v", err)
	}
}

func TestASecretVariableStaysOutOfRecordedArguments(t *testing.T) {
	variables := secrets.NewMasker(secrets.Variables(map[string]string{"DB_PW": "tr0ub4dor", "DB": "bookshop"}))
	a := &pb.Activity{Target: "/bin/tr0ub4dor", Args: []string{"connect", "bookshop", "tr0ub4dor"}}
	maskActivity(nil, variables, a)
	if a.Target != "/bin/tr0ub4dor" || !slices.Equal(a.Args, []string{"connect", "bookshop", "*********"}) {
		t.Error(a)
	}
}

func TestNoJobWorksInAirlocksOwnState(t *testing.T) {
	state, err := filepath.EvalSymlinks(t.TempDir())
	p := planFor(&pb.Request{Workspace: state})
	p.rules = policy.Local("bot")
	if _, refused := resolve(p, []string{state}); err != nil || protocol.AsRefusal(refused).GetCode() != pb.CodePolicyDenied {
		t.Errorf("%v, %v", err, refused)
	}
}

func TestTheReportHasWhatEachStepFound(t *testing.T) {
	p := planFor(&pb.Request{})
	failure := protocol.Refusal(pb.CodeBadWorkspace, "missing")
	if r := compose(plan{job: p.job}, execution{}, measurement{}, failure); r.Run != "J-1" || r.Scratch || r.Outcome.Error != failure ||
		r.Outcome.Workspace != "" || r.Outcome.ExitCode != nil {
		t.Errorf("a job that never ran: %v", r)
	}

	p.after = "H"
	e := execution{Outcome: sandbox.Outcome{Stragglers: 2}, exitCode: new(int32(3))}
	e.stdout.Secrets, e.stderr.Secrets, e.stderr.Masked = []string{"jwt"}, []string{"aws", "jwt"}, true
	r := compose(p, e, measurement{sealed: true, digest: "d", after: "I", notes: []string{"measured"}}, nil)
	if o := r.Outcome; o.GetExitCode() != 3 || o.After != "I" || !o.Masked || len(o.Notes) != 3 || o.Workspace != "/real/w" ||
		o.ChangeDigest != "d" || r.Stragglers != 2 || !slices.Equal(r.OutputSecrets, []string{"aws", "jwt"}) {
		t.Errorf("%v", r)
	}
}

func TestAnEarlierRunStandsOnlyIfTheJobSawIt(t *testing.T) {
	p := planFor(&pb.Request{Session: "s"})
	p.after = "I"
	for _, c := range []struct {
		session, changes string
		want             bool
	}{{"other", pb.ChangeApplied, true}, {"s", pb.ChangeHeld, true}, {"other", pb.ChangeHeld, false}, {"s", pb.ChangeUndone, false}} {
		earlier := &record.Job{ChangeSet: "I-1", Request: &pb.Request{Session: c.session}, Result: &pb.Result{ChangeStatus: c.changes}}
		memory := memoryOf(p, func(string) (*record.Job, error) { return earlier, nil })
		if memory.Stands(survey.Run{Job: "I", Name: "I-1"}) != c.want || memory.Stands(survey.Run{Job: "I", Name: "I-2"}) {
			t.Errorf("%+v", c)
		}
	}
}
