package e2b

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	headerKey     = "X-Api-Key"
	headerToken   = "X-Access-Token"
	headerTraffic = "E2b-Traffic-Access-Token"
	headerSandbox = "E2b-Sandbox-Id"
	headerPort    = "E2b-Sandbox-Port"

	// controlPort is where clients look for a sandbox's commands and files.
	controlPort = 49983

	// What a rateWindow allows: one agent's calls, and one address's failed logins.
	rateWindow            = 10 * time.Second
	callRate, failureRate = 5000, 100
	// maxCalls is how many calls of one agent a producer has in progress.
	maxCalls = 1024
)

// call is an agent's request, with the sandbox that it goes to unless it is for the API.
type call struct {
	*client.Client
	account registry.Account
	rules   *registry.Policy
	box     registry.FrontSession
	// home is that of the user who makes a call on a sandbox's commands or files.
	home string
}

type callKey struct{}

func callOf(ctx context.Context) call { return ctx.Value(callKey{}).(call) }

// target is the sandbox and the port that a request names. key is the traffic token, if the host name holds it.
type target struct {
	id, key string
	port    int
}

var sandboxHost = regexp.MustCompile(`^(\d+)-(i[a-z2-7]{26})\.(?:([0-9a-f]{32})\.)?`)

func targetOf(r *http.Request) (to target, err error) {
	port := cmp.Or(r.Header.Get(headerPort), strconv.Itoa(controlPort))
	to.id = r.Header.Get(headerSandbox)
	if m := sandboxHost.FindStringSubmatch(r.Host); m != nil {
		port, to.id, to.key = m[1], m[2], m[3]
	}
	if to.port, err = strconv.Atoi(port); err != nil || to.port < 1 || to.port > 65535 {
		return to, invalid("%.20q is not a port", port)
	}
	return to, nil
}

// A sandbox's tokens are derived, so that none is stored. The first opens all of it, and the second only its ports.
func (f *front) accessToken(id string) string  { return f.derive("access", id) }
func (f *front) trafficToken(id string) string { return f.derive("traffic", id) }

func (f *front) derive(purpose, id string) string {
	mac := hmac.New(sha256.New, []byte(f.Config.NATS.IssuerSeed))
	mac.Write([]byte("sandbox " + purpose + " " + id))
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

func same(a, b string) bool { return hmac.Equal([]byte(a), []byte(b)) }

func addressOf(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return host
}

// identify checks a request's credential: a sandbox's token, a signature made with that, or an agent's key.
func (f *front) identify(r *http.Request, to target) (c call, err error) {
	ctx, control := r.Context(), to.port == controlPort
	switch {
	case to.id != "" && same(r.Header.Get(headerToken), f.accessToken(to.id)),
		to.id != "" && !control && same(cmp.Or(r.Header.Get(headerTraffic), to.key), f.trafficToken(to.id)):
		return f.open(ctx, to.id)
	case control && isSigned(r):
		id, err := f.signer(r)
		if err != nil {
			return c, err
		}
		return f.open(ctx, id)
	case to.id != "" && !control && r.Header.Get(headerKey) == "":
		return c, protocol.Refusal(pb.CodeForbidden, "%v", f.loginFailed(r, "the sandbox's traffic token is missing or wrong"))
	case to.id != "" && r.Header.Get(headerKey) == "":
		return c, f.loginFailed(r, "the sandbox's token is missing or wrong")
	}
	account, err := f.Registry.AuthenticateKey(ctx, addressOf(r), r.Header.Get(headerKey))
	switch {
	case codeOf(err) == pb.CodeForbidden:
		return call{}, protocol.Refusal(codeUnauthenticated, "%v", err)
	case err != nil:
		return call{}, err
	case account.Role != registry.Agent:
		return call{}, protocol.Refusal(pb.CodeForbidden, "only an agent has sandboxes, and the role of %s is %s", account.Name, account.Role)
	case to.id == "":
		return call{account: account}, nil
	}
	if c, err = f.open(ctx, to.id); c.box.Agent != account.Name && codeOf(err) != pb.CodeUnavailable {
		return call{}, errGone
	}
	return c, err
}

func (f *front) loginFailed(r *http.Request, why string) error {
	f.Registry.LoginFailed(r.Context(), addressOf(r), "", "HTTP: "+why)
	return protocol.Refusal(codeUnauthenticated, "%s", why)
}

// open returns a call for a sandbox, if that is live and its agent has not been revoked.
func (f *front) open(ctx context.Context, id string) (c call, err error) {
	if c.box, err = f.Registry.FrontSession(ctx, id); err != nil {
		return c, err
	}
	if !c.box.Live(time.Now()) {
		return c, errGone
	}
	if c.account, err = f.Registry.Account(ctx, c.box.Agent); err == nil && c.account.Revoked {
		err = protocol.Refusal(codeUnauthenticated, "the credential of %s was revoked", c.account.Name)
	}
	return c, err
}

// whyEnded returns the error for a call whose sandbox has ended or whose agent is revoked, or nil if neither is known to be so.
func (f *front) whyEnded(ctx context.Context, id string) error {
	switch _, err := f.open(ctx, id); codeOf(err) {
	case codeGone:
		return protocol.Refusal(codeGone, "The sandbox was killed or reached its end of life")
	case codeUnauthenticated:
		return err
	}
	return nil
}

// guard ends a long call once its sandbox or its credential has ended.
func (f *front) guard(ctx context.Context, w http.ResponseWriter, id string, end context.CancelCauseFunc) {
	for routine.Sleep(ctx, time.Second) {
		if err := f.whyEnded(ctx, id); err != nil {
			end(err)
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(5 * time.Second)) // for a client that does not read
		}
	}
}

// limitRate counts one call or failed login against a rate that all producers share, and refuses it if that is exceeded.
func (f *front) limitRate(ctx context.Context, what, whose string, rate int) error {
	wait, err := f.Queue.RateLimit(ctx, what+" of "+whose, rate, rateWindow)
	if err == nil && wait > 0 {
		return protocol.Retryable(pb.CodeRateLimited, wait, "%s is over the rate of %d %s in %s", whose, rate, what, rateWindow)
	}
	return err
}

// slowFailures tells an address that keeps failing to wait. Good keys from there still work, since many may share it.
func (f *front) slowFailures(r *http.Request, err error) error {
	if codeOf(err) != codeUnauthenticated {
		return err
	}
	if over := f.limitRate(r.Context(), "failed logins", addressOf(r), failureRate); codeOf(over) == pb.CodeRateLimited {
		return over
	}
	return err
}

// enter counts a call until leave is called, or refuses it. Ports and signed URLs are counted apart, so that
// those to whom the agent gives them cannot lock it out.
func (f *front) enter(r *http.Request, agent string, to target) (leave func(), err error) {
	what := "calls"
	if to.port != controlPort {
		what = "requests to ports"
	} else if isSigned(r) {
		what = "signed URLs"
	}
	if err = f.limitRate(r.Context(), what, agent, callRate); err == nil && !f.count(what+" "+agent, 1) {
		err = protocol.Retryable(pb.CodeRateLimited, time.Second, "%s has %d %s in progress, which is the limit", agent, maxCalls, what)
	}
	if codeOf(err) == pb.CodeRateLimited {
		f.Jobs.CountAdmin(&record.Admin{Actor: agent, Action: record.RateLimited, Subject: agent, Detail: err.Error()}, agent)
	}
	return func() { f.count(what+" "+agent, -1) }, err
}

func (f *front) count(whose string, by int) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.calls[whose]+by > maxCalls {
		return false
	}
	f.calls[whose] += by
	return true
}
