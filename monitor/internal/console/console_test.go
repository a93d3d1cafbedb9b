package console

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/airlock/airlock/internal/config"
)

func withSeed(seed string) *config.Config {
	cfg := config.Default("/nowhere")
	cfg.NATS.IssuerSeed = seed
	return cfg
}

func TestTickets(t *testing.T) {
	now, ours := time.Now(), newTickets(withSeed("ours"))
	ticket := ours.issue(forSession, "ada", now.Add(time.Hour))
	if name, ok := newTickets(withSeed("ours")).open(forSession, ticket, now); !ok || name != "ada" {
		t.Fatalf("a second monitor reads %q, %v", name, ok)
	}
	refused := func(what string, by tickets, purpose, ticket string, at time.Time) {
		if _, ok := by.open(purpose, ticket, at); ok {
			t.Errorf("%s opens: %s", what, ticket)
		}
	}
	refused("an expired ticket", ours, forSession, ticket, now.Add(time.Hour))
	refused("a session as a link", ours, forLink, ticket, now)
	refused("another installation's", newTickets(withSeed("theirs")), forSession, ticket, now)
	for i := range ticket {
		refused("an altered ticket", ours, forSession, ticket[:i]+string(ticket[i]^1)+ticket[i+1:], now)
		refused("a cut ticket", ours, forSession, ticket[:i], now)
	}
}

func TestGuard(t *testing.T) {
	handler, err := guard(config.Console{Listen: "monitor-1:8080", PublicURL: "https://Airlock.example.com/"}, http.NotFoundHandler())
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		host, origin, site string
		passes             bool
	}{
		{"127.0.0.1:8080", "http://127.0.0.1:8080", "same-origin", true},
		{"[::1]:9", "", "", true},
		{"LOCALHOST:1", "", "", true},
		{"monitor-1:8080", "", "", true},
		{"airlock.example.com", "https://airlock.example.com", "", true},
		{"127.0.0.1:8080", "https://airlock.example.com", "", true}, // a proxy that rewrites Host
		{"rebound.example:8080", "http://rebound.example:8080", "same-origin", false},
		{"127.0.0.1.rebound.example", "", "", false},
		{"airlock.example.com.rebound.example", "", "", false},
		{"", "", "", false},
		{"127.0.0.1:8080", "http://127.0.0.1:3000", "same-site", false},
		{"127.0.0.1:8080", "https://other.example", "", false},
		{"127.0.0.1:8080", "null", "", false},
	} {
		r, w := httptest.NewRequest(http.MethodPost, "/api/login", nil), httptest.NewRecorder()
		r.Host, r.Header = c.host, http.Header{"Origin": {c.origin}, "Sec-Fetch-Site": {c.site}}
		handler.ServeHTTP(w, r)
		if (w.Code != http.StatusForbidden) != c.passes || w.Header().Get("Content-Security-Policy") == "" {
			t.Errorf("%+v: %d %s", c, w.Code, w.Body)
		}
	}
	if _, err := guard(config.Console{PublicURL: "https://example.com/airlock"}, nil); err == nil || !strings.Contains(err.Error(), "no path") {
		t.Errorf("a public URL with a path: %v", err)
	}
}

func TestThrottle(t *testing.T) {
	now, failures := time.Now(), &throttle{}
	allowed := func(address, name string) bool {
		_, wait := failures.charge(address, name, now)
		return wait == 0
	}
	for range 2 * failuresPerAddress {
		forgive, wait := failures.charge("a", "ada", now)
		if wait > 0 {
			t.Fatal("logins that succeed are limited")
		}
		forgive()
	}
	for i := range failuresPerName + 2 {
		if allowed("a", "ada") != (i < failuresPerName) {
			t.Fatalf("guess %d at one name", i)
		}
	}
	for i := failuresPerName; i < failuresPerAddress+2; i++ {
		if allowed("a", fmt.Sprint(i)) != (i < failuresPerAddress) {
			t.Fatalf("guess %d from one address", i)
		}
	}
	if !allowed("b", "ada") {
		t.Error("another address is locked out")
	}
	now = now.Add(failureWindow)
	if !allowed("a", "ada") {
		t.Error("the limit outlasts its window")
	}
}

func TestFloodKeepsBlockedActions(t *testing.T) {
	actions := newFeed()
	for range liveBurst + 7 {
		actions.add([]byte(`{"blocked":false}`))
	}
	actions.add([]byte(`{"blocked":true}`))
	got := actions.take()
	if len(got.Activity) != liveBurst+1 || got.Skipped != 7 || string(got.Activity[liveBurst]) != `{"blocked":true}` {
		t.Errorf("%d actions and %d skipped", len(got.Activity), got.Skipped)
	}
}

func TestLink(t *testing.T) {
	for _, c := range []struct{ listen, public, token, want string }{
		{"0.0.0.0:8080", "", "t", "http://127.0.0.1:8080/#/link/1.owner."},
		{"[::1]:8080", "", "t", "http://[::1]:8080/#/link/1.owner."},
		{":8080", "https://airlock.example.com/", "t", "https://airlock.example.com/#/link/1.owner."},
		{"", "", "t", "set console.listen"},
		{":8080", "", "", "has no owner"},
	} {
		cfg := withSeed("ours")
		cfg.Console, cfg.Owner.ReviewerToken = config.Console{Listen: c.listen, PublicURL: c.public}, c.token
		if link, _, err := Link(cfg); !strings.Contains(fmt.Sprint(link, err), c.want) {
			t.Errorf("%+v: %q, %v", c, link, err)
		}
	}
}
