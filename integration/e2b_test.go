//go:build agents

package integration_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/internal/testkit/testimage"
)

// front is the HTTP front, as one user finds it.
type front struct {
	t      *testing.T
	r      *rig.Rig
	URL    string `json:"api_url"`
	CAFile string `json:"ca_file"`
	Key    string `json:"api_key"`
}

func newFront(t *testing.T, r *rig.Rig, user, role string) *front {
	f := &front{t: t, r: r}
	r.Must(t, "status", "--json").JSON(t, f)
	r.Must(t, "user", "add", user, "--role", role, "--json").JSON(t, f)
	return f
}

func (f *front) node(script string) {
	ctx, cancel := context.WithTimeout(f.t.Context(), 2*rig.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "node", "--test-reporter=spec", "testdata/e2b/"+script)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "NODE_PATH=" + os.Getenv("NODE_PATH"), "HOME=" + f.t.TempDir(), "OPENAI_AGENTS_DISABLE_TRACING=1",
		"E2B_API_URL=" + f.URL, "E2B_SANDBOX_URL=" + f.URL, "E2B_API_KEY=" + f.Key,
	}
	out, err := cmd.CombinedOutput()
	f.t.Logf("%s", out)
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *front) audited(query string) {
	f.t.Helper()
	rig.Eventually(f.t, "the audit had "+query, func() bool { return f.r.Must(f.t, "audit", "query", "--json", "SELECT 1 FROM "+query).Stdout != "" })
}

func TestE2BClient(t *testing.T) {
	t.Parallel()
	r := rig.Shared(t)
	r.Agent(t, "", nil).Probe(t)
	f := newFront(t, r, "e2b-client", registry.Agent)
	busybox, err := testimage.Busybox()
	rig.Check(t, err)
	image, err := testimage.New([]string{"PATH=/bin", "FROM=image"}, busybox, []testimage.Entry{testimage.File("opt/given", "given")})
	rig.Check(t, err)
	rig.Check(t, tarball.WriteToFile(r.UserHome+"/small.tar", name.MustParseReference("small:1"), image))
	r.Must(t, "image", "add", "small", r.UserHome+"/small.tar")
	rig.Write(t, r.UserHome+"/e2b.yaml", "agent: e2b-client\nsandbox: {live_input: true, images: [small]}\nlimits: {disk: 64MiB, background: 3}\nrules: [{match: terraform destroy, deny: true}]\n")
	r.Must(t, "policy", "add", "e2b.yaml")
	f.node("client.cjs")

	f.audited("jobs WHERE agent = 'e2b-client' AND command = 'echo beside' AND label = 'safe' AND session != ''")
	f.audited("jobs WHERE agent = 'e2b-client' AND command = 'terraform destroy' AND status = 'denied'")
	f.audited("admin_events WHERE actor = 'e2b-client' AND action = 'sandbox_end' AND detail = 'timed out'")
}

func TestE2BAgentsSDK(t *testing.T) {
	t.Parallel()
	newFront(t, rig.Shared(t), "e2b-sdk", registry.Agent).node("agent.cjs")
}

// want sends a request, and ends the test unless the answer has that status. Headers come as names and values.
func (f *front) want(status int, call, body string, headers ...string) string {
	f.t.Helper()
	method, path, _ := strings.Cut(call, " ")
	q, err := http.NewRequestWithContext(f.t.Context(), method, f.URL+path, strings.NewReader(body))
	rig.Check(f.t, err)
	q.Header.Set("Content-Type", "application/json")
	if len(headers) == 0 {
		headers = []string{"X-API-Key", f.Key}
	}
	for i := 0; i < len(headers); i += 2 {
		q.Header.Set(headers[i], headers[i+1])
	}
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM([]byte(rig.Read(f.CAFile)))
	answer, err := (&http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: trusted}}).RoundTrip(q)
	rig.Check(f.t, err)
	defer func() { _ = answer.Body.Close() }()
	text, err := io.ReadAll(answer.Body)
	if err != nil || answer.StatusCode != status {
		f.t.Fatalf("%s: want %d, got %d %s (%v)", call, status, answer.StatusCode, text, err)
	}
	return string(text)
}

// create returns a new sandbox's id, and the headers that open it.
func (f *front) create() (id string, headers []string) {
	var box struct{ SandboxID, EnvdAccessToken string }
	rig.Check(f.t, json.Unmarshal([]byte(f.want(201, "POST /v2/sandboxes", `{"templateID":"base"}`)), &box))
	return box.SandboxID, []string{"E2b-Sandbox-Id", box.SandboxID, "X-Access-Token", box.EnvdAccessToken}
}

func TestE2BKeysAndBounds(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "AIRLOCK_API_AGENT_SANDBOXES=1")
	f, other := newFront(t, r, "mine", registry.Agent), newFront(t, r, "other", registry.Agent)
	id, own := f.create()
	_, others := other.create()
	f.want(200, "POST /files?path=a", "kept", own...)

	f.want(429, "POST /v2/sandboxes", "{}")
	f.want(400, "POST /v2/sandboxes", `{"gpu":true}`)
	f.want(413, "POST /v2/sandboxes", `{"templateID":"`+strings.Repeat("x", 1<<20)+`"}`)
	newFront(t, r, "person", registry.Reviewer).want(403, "POST /v2/sandboxes", "{}")
	for _, call := range []string{"GET /sandboxes/%s", "DELETE /sandboxes/%s", "POST /v2/sandboxes/%s/connect", "POST /sandboxes/%s/timeout"} {
		other.want(404, fmt.Sprintf(call, id), "")
	}
	if list := other.want(200, "GET /v2/sandboxes", ""); strings.Contains(list, id) {
		t.Fatalf("another agent's list has %s: %s", id, list)
	}
	f.want(502, "GET /files?path=a", "", own[0], id, "X-API-Key", other.Key)
	f.want(401, "GET /files?path=a", "", own[0], id, own[2], others[3])
	f.want(401, "GET /files?path=a", "", own[0], id)
	f.want(401, "GET /v2/sandboxes", "", "X-API-Key", registry.APIKey("mine", "guess"))
	f.audited("admin_events WHERE action = 'login_failed' AND subject = 'mine'")

	// A form that is cut short replaces nothing.
	f.want(400, "POST /files?path=a", "--b\r\nContent-Disposition: form-data; name=file; filename=a\r\n\r\ncut", append(own, "Content-Type", "multipart/form-data; boundary=b")...)

	// The producer keeps nothing of a sandbox, or of a watcher that is polled.
	watcher := f.want(200, "POST /filesystem.Filesystem/CreateWatcher", `{"path":"~"}`, own...)
	rig.Check(t, r.Down())
	r.Env = append(r.Env, "AIRLOCK_LISTEN_HOST=127.0.0.1")
	r.Up(t)
	r.Must(t, "status", "--json").JSON(t, f)
	if !strings.HasPrefix(f.URL, "https://") {
		t.Fatalf("a stack that listens for others serves %s", f.URL)
	}
	if got := f.want(200, "GET /files?path=a", "", own...); got != "kept" {
		t.Fatalf("the file holds %q", got)
	}
	f.want(200, "POST /filesystem.Filesystem/Remove", `{"path":"a"}`, own...)
	for _, want := range []string{`{"events":[{"name":"a","type":"EVENT_TYPE_REMOVE"}]}`, `{"events":[]}`} {
		if got := f.want(200, "POST /filesystem.Filesystem/GetWatcherEvents", watcher, own...); got != want {
			t.Fatalf("want %s, got %s", want, got)
		}
	}

	// Once its workspace has gone, a sandbox's jobs get no other.
	runs := func() bool {
		const start = `{"stdin":false,"process":{"cmd":"true"}}`
		framed := string([]byte{4: byte(len(start))}) + start
		return strings.Contains(f.want(200, "POST /process.Process/Start", framed, append(own, "Content-Type", "application/connect+json")...), `"exited":true`)
	}
	before := runs()
	r.Must(t, "workspace", "drop", id, "--agent", "mine")
	if !before || runs() {
		t.Fatalf("a command should run only before the drop; before it: %v", before)
	}

	r.Must(t, "user", "revoke", "mine")
	f.want(401, "GET /v2/sandboxes", "")
	f.want(401, "GET /health", "", own...)
}
