package e2e_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// occupy starts a job that runs until finish is called, which returns its result.
func occupy(t *testing.T, a *rig.Agent, changes rig.Policy) (finish func() *pb.Result) {
	t.Helper()
	arrived, release := make(chan struct{}, 1), make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		arrived <- struct{}{}
		<-release
		_, _ = w.Write([]byte("released"))
	}))
	let := sync.OnceFunc(func() { close(release) })
	t.Cleanup(func() { let(); server.Close() })
	changes["sandbox.network.allow"] = []string{server.Listener.Addr().String()}
	a.SetPolicy(t, changes)
	job, err := a.Run(t.Context(), &pb.Request{Command: "curl -fsS " + server.URL, Wait: "0s"})
	rig.Check(t, err)
	rig.Eventually(t, "the job calls", func() bool { return len(arrived) > 0 })
	return func() *pb.Result {
		let()
		job, err := a.Wait(t.Context(), job.Id, rig.Patience)
		rig.Check(t, err)
		return job
	}
}

func TestEachLimitIsNamedAndSparesTheNeighbour(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, rg *rig.Rig, a *rig.Agent) {
		finish := occupy(t, rg.Agent(t, a.Lane, nil), rig.Policy{})
		for limit, c := range map[string]struct {
			value  any
			script string
		}{
			"timeout":   {"2s", "sleep 30"},
			"cpu":       {"500ms", "while ((SECONDS < 60)); do :; done"},
			"memory":    {"64MiB", `perl -e 'push @a, "x" x (8 << 20) for 1..32; sleep 30'`},
			"processes": {8, "for i in {1..20}; do sleep 30 & done; wait"},
			"disk":      {"4MiB", "head -c 32M /dev/zero > big; sleep 30"},
			"output":    {"4KiB", "seq 100000; sleep 30"},
		} {
			a.SetPolicy(t, rig.Policy{"limits." + limit: c.value, "approvals.medium": "auto", "approvals.high": "auto"})
			r := a.Sh(t, "echo so far; > partial; "+c.script)
			if r.Status != pb.StatusLimitExceeded || r.GetLimit() != limit || !strings.HasPrefix(r.Stdout, "so far\n") || !strings.Contains(r.Message, limit) ||
				rig.Finding(r, "limit_exceeded").GetLayer() != pb.LayerResources || rig.Read(a.Path("partial")) != "<missing>" {
				t.Errorf("%s: %v", limit, r)
			}
		}
		if out := rg.With(t, a.As, "run", "--timeout", "200ms", "--", "sleep 30"); out.Code != 124 {
			t.Errorf("%+v", out)
		}
		wantOutput(t, a.Sh(t, "echo next"), "next\n")
		wantOutput(t, finish(), "released")
	})
}

func TestSpendAndDailyBudget(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		mock := newAPIMock(t, false)
		a.SetPolicy(t, rig.Policy{"sandbox.network.allow": []any{map[string]any{"host": mock.host, "price": 1}}, "limits.spend": 2, "limits.daily_spend": 3})
		for _, affordable := range [][]string{{"GET /1", "GET /2"}, {"GET /1"}} {
			r := a.Sh(t, "curl -fsS "+mock.URL+"/[1-5]; sleep 30")
			mock.wantCalls(t, affordable...)
			if r.GetLimit() != "spend" || r.Usage.Spend != float64(len(affordable)) || !strings.HasPrefix(r.Stdout, "hello") {
				t.Fatalf("%v", r)
			}
		}
		r := a.Sh(t, "true")
		deniedWith(t, r, pb.CodeBudgetExhausted, "daily budget")
		if r.Error.GetRetryAfter() <= 0 {
			t.Errorf("%v", r)
		}
	})
}

func TestRateAndJobsAtOnce(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		finish := occupy(t, a, rig.Policy{"limits.jobs": 1})
		second, err := a.Run(t.Context(), &pb.Request{Command: "echo second", Wait: "0s"})
		rig.Check(t, err)

		// Another agent's later jobs overtake it, until that agent is over its rate.
		other := r.Agent(t, a.Lane, rig.Policy{"limits.rate": "2/h"})
		wantOutput(t, other.Sh(t, "echo 1"), "1\n")
		wantOutput(t, other.Sh(t, "echo 2"), "2\n")
		if third := other.Sh(t, "echo 3"); third.Error.GetCode() != pb.CodeRateLimited || third.Error.GetRetryAfter() <= 0 || third.Stdout != "" {
			t.Errorf("%v", third)
		}
		if waiting, err := a.Show(t.Context(), second.Id); err != nil || waiting.Status != pb.StatusQueued {
			t.Errorf("%v, %v", waiting, err)
		}

		wantOutput(t, finish(), "released")
		second, err = a.Wait(t.Context(), second.Id, rig.Patience)
		rig.Check(t, err)
		wantOutput(t, second, "second\n")
	})
}
