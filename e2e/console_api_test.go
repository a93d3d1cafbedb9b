package e2e_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// consoleCaller speaks to the console without a browser.
type consoleCaller struct {
	t             *testing.T
	address       string
	cookie, proof string
	host, origin  string
}

// open sends a request, which is a POST if it has a body.
func (c consoleCaller) open(path, body string) (*http.Response, error) {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(c.t.Context(), method, "http://"+c.address+"/api/"+path, strings.NewReader(body))
	rig.Check(c.t, err)
	request.Host, request.Header = c.host, http.Header{"Cookie": {c.cookie}, "Airlock-Proof": {c.proof}, "Origin": {c.origin}}
	return (&http.Client{Timeout: rig.Patience}).Do(request)
}

func (c consoleCaller) want(status int, text, path, body string) ([]byte, []*http.Cookie) {
	c.t.Helper()
	response, err := c.open(path, body)
	rig.Check(c.t, err)
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	rig.Check(c.t, err)
	if response.StatusCode != status || !strings.Contains(string(answer), text) {
		c.t.Fatalf("%s: want %d with %q, got %d %s", path, status, text, response.StatusCode, answer)
	}
	return answer, response.Cookies()
}

func loginBody(name, token string) string {
	return fmt.Sprintf(`{"name": %q, "token": %q}`, name, token)
}

func (c consoleCaller) as(u *rig.User) consoleCaller {
	c.t.Helper()
	answer, cookies := c.want(http.StatusOK, u.Name, "login", loginBody(u.Name, tokenOf(c.t, u)))
	var login struct{ Proof string }
	rig.Check(c.t, json.Unmarshal(answer, &login))
	if cookie := cookies[0]; !cookie.HttpOnly || cookie.SameSite != http.SameSiteStrictMode || cookie.Secure != strings.HasPrefix(c.origin, "https:") {
		c.t.Errorf("the cookie is %v", cookie)
	}
	c.cookie, c.proof = cookies[0].Name+"="+cookies[0].Value, login.Proof
	return c
}

func TestConsoleRefusals(t *testing.T) {
	r := rig.Shared(t)
	a, nobody := r.Agent(t, "", nil), consoleCaller{t: t, address: r.Config.Console.Listen}
	a.Probe(t)
	job := rig.Want(t, a.Sh(t, "rm a.txt"), pb.StatusAwaitingApproval, pb.ChangeHeld)
	approval := func(digest string) string {
		return fmt.Sprintf(`{"id": %q, "digest": %q, "wait": "1m"}`, job.Id, digest)
	}
	right, reviewer, auditor := approval(job.Approval.Digest), nobody.as(r.Reviewer(t)), nobody.as(r.User(t, registry.Auditor))

	for _, path := range []string{"me", "inbox", "live", "fleet", "charts/1h", "history/jobs", "decided", "subject/x", "users", "policy/x", "policy/x/history"} {
		nobody.want(http.StatusUnauthorized, "log in", path, "")
	}
	nobody.want(http.StatusUnauthorized, "log in", "drill", "{}")
	for _, forge := range []func(*consoleCaller){
		func(c *consoleCaller) { c.proof = "" }, func(c *consoleCaller) { c.cookie = "" }, func(c *consoleCaller) { c.proof = auditor.proof },
	} {
		forged := reviewer
		forge(&forged)
		forged.want(http.StatusUnauthorized, "log in", "job/approve", right)
	}
	foreign, rebound := reviewer, reviewer
	foreign.origin, rebound.host = "http://127.0.0.1:1", "rebound.example"
	foreign.want(http.StatusForbidden, "another site", "job/approve", right)
	rebound.want(http.StatusForbidden, "console.public_url", "job/approve", right)
	auditor.want(http.StatusForbidden, "only a reviewer", "job/approve", right)
	auditor.want(http.StatusForbidden, "can only read", "drill", "{}")
	reviewer.want(http.StatusBadRequest, "digest", "job/approve", approval(""))
	reviewer.want(http.StatusConflict, pb.CodeDigestMismatch, "job/approve", approval("sha256:0"))
	reviewer.want(http.StatusBadRequest, "colour", "job/show", `{"colour": 1}`)
	reviewer.want(http.StatusBadRequest, "gravity", "drill", `{"lift": ["gravity"]}`)
	reviewer.want(http.StatusRequestEntityTooLarge, "larger", "job/show", strings.Repeat(" ", 257<<10))
	auditor.want(http.StatusOK, `"change_status":"held"`, "job/show", right)
	reviewer.want(http.StatusOK, `"change_status":"applied"`, "job/approve", right)

	guessed := r.Reviewer(t)
	rig.Eventually(t, "guesses are limited", func() bool {
		response, err := nobody.open("login", loginBody(guessed.Name, "guess"))
		rig.Check(t, err)
		if response.StatusCode != http.StatusForbidden && response.StatusCode != http.StatusTooManyRequests {
			t.Fatalf("a wrong token gets %s", response.Status)
		}
		rig.Check(t, response.Body.Close())
		return response.StatusCode == http.StatusTooManyRequests && response.Header.Get("Retry-After") != ""
	})
}

func TestConsoleLoginHoldsOnEveryMonitor(t *testing.T) {
	r := rig.Shared(t)
	second, _ := secondMonitor(t, r, "--set", "console.public_url=https://airlock.example.com")
	user := r.Reviewer(t)
	here := consoleCaller{t: t, address: r.Config.Console.Listen}.as(user)
	there := here
	there.address, there.host, there.origin = second, "airlock.example.com", "https://airlock.example.com"
	live, err := there.open("live", "")
	rig.Check(t, err)
	defer func() { _ = live.Body.Close() }()
	frames := bufio.NewReader(live.Body)
	if line, err := frames.ReadString('\n'); !strings.HasPrefix(line, `{"activity":`) {
		t.Fatalf("the live log starts with %q, %v", line, err)
	}
	there.as(user).want(http.StatusOK, user.Name, "me", "")

	r.Must(t, "user", "revoke", user.Name)
	here.want(http.StatusUnauthorized, "revoked", "inbox", "")
	there.want(http.StatusUnauthorized, "revoked", "inbox", "")
	if _, err := io.Copy(io.Discard, frames); err != nil {
		t.Errorf("the live log outlasts the login: %v", err)
	}
}
