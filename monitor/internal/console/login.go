package console

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	sessionLife = 12 * time.Hour
	linkLife    = 5 * time.Minute
	proofHeader = "Airlock-Proof"
)

// person is who has logged in.
type person struct {
	Name string `json:"name"`
	Role string `json:"role"`
}

// credentials are a name and its token, or the ticket of a link.
type credentials struct {
	Name  string `json:"name"`
	Token string `json:"token"`
	Link  string `json:"link"`
}

// Address returns where a browser on this machine finds the console, without a slash at its end.
func Address(cfg *config.Config) (string, error) {
	if cfg.Console.PublicURL != "" {
		return strings.TrimSuffix(cfg.Console.PublicURL, "/"), nil
	}
	host, port, _ := net.SplitHostPort(cfg.Console.Listen)
	if port == "" {
		return "", errors.New("this configuration has no console; set console.listen or console.public_url")
	}
	if ip, err := netip.ParseAddr(host); host == "" || err == nil && ip.IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, port), nil
}

// Link returns an address that logs the owner in once, and the time until which it does.
func Link(cfg *config.Config) (address string, expiry time.Time, err error) {
	if cfg.Owner.ReviewerToken == "" {
		return "", expiry, errors.New("this configuration has no owner; log in with a name and token from 'airlock user add NAME --role reviewer'")
	}
	base, err := Address(cfg)
	if err != nil {
		return "", expiry, err
	}
	expiry = time.Now().Add(linkLife).Truncate(time.Second)
	// A fragment is sent to no server, so the ticket stays out of a proxy's log.
	return base + "/#/link/" + newTickets(cfg).issue(forLink, registry.OwnerReviewer, expiry), expiry, nil
}

func decodeJSON(r *http.Request, into any) error {
	body, err := readBody(r)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return protocol.Refusal(pb.CodeInvalidRequest, "the request is not valid: %.200v", err)
	}
	return nil
}

func (c *console) login(w http.ResponseWriter, r *http.Request) {
	who, err := c.admit(r)
	if err != nil {
		respond(w, nil, err)
		return
	}
	session := c.tickets.issue(forSession, who.Name, time.Now().Add(sessionLife))
	c.setCookie(w, r, session, int(sessionLife.Seconds()))
	respond(w, struct {
		person
		Proof string `json:"proof"`
	}{who, c.tickets.proof(session)}, nil)
}

func (c *console) admit(r *http.Request) (person, error) {
	var given credentials
	if err := decodeJSON(r, &given); err != nil {
		return person{}, err
	}
	name := text.Clip(strings.TrimSpace(given.Name), 64)
	address, _, _ := net.SplitHostPort(r.RemoteAddr) // net/http always sets both
	forgive, wait := c.failures.charge(address, name, time.Now())
	if wait > 0 {
		c.Registry.LoginFailed(r.Context(), address, name, "console: too many failed logins")
		return person{}, protocol.Retryable(pb.CodeRateLimited, wait, "too many failed logins; try again in %s", wait.Truncate(time.Second)+time.Second)
	}
	var account registry.Account
	var err error
	if given.Link != "" {
		account, err = c.redeem(r.Context(), given.Link)
	} else {
		account, err = c.Registry.Authenticate(r.Context(), name, strings.TrimSpace(given.Token))
	}
	if err == nil && account.Role == registry.Agent {
		err = protocol.Refusal(pb.CodeForbidden, "%s is an agent, and the console is for reviewers and auditors", name)
	}
	if err != nil {
		if given.Link != "" {
			name = registry.OwnerReviewer
		}
		c.Registry.LoginFailed(r.Context(), address, name, "console: "+err.Error())
		return person{}, err
	}
	forgive()
	err = c.Jobs.RecordAdmin(r.Context(), &record.Admin{Actor: account.Name, Action: record.Login, Subject: account.Name, Detail: "console, from " + address})
	return person{account.Name, account.Role}, err
}

// redeem uses up a link. The registry's claim makes that hold on every monitor.
func (c *console) redeem(ctx context.Context, link string) (registry.Account, error) {
	spent := protocol.Refusal(pb.CodeForbidden, "this link has expired or was used already; run 'airlock console' for a new one")
	name, ok := c.tickets.open(forLink, link, time.Now())
	if !ok {
		return registry.Account{}, spent
	}
	mine := registry.Claim{Job: rand.Text()}
	first, err := c.Registry.ClaimKey(ctx, name, link, mine)
	if err != nil {
		return registry.Account{}, err
	}
	if first != mine {
		return registry.Account{}, spent
	}
	return c.Registry.Authenticate(ctx, name, c.Config.Owner.ReviewerToken)
}

func (c *console) logout(w http.ResponseWriter, r *http.Request) {
	c.setCookie(w, r, "", -1)
	respond(w, struct{}{}, nil)
}

func (c *console) setCookie(w http.ResponseWriter, r *http.Request, value string, seconds int) {
	http.SetCookie(w, &http.Cookie{
		Name: c.tickets.cookieName(), Value: value, Path: "/api/", MaxAge: seconds, HttpOnly: true, SameSite: http.SameSiteStrictMode,
		Secure: strings.HasPrefix(r.Header.Get("Origin"), "https://"), // TLS ends at a proxy, so only the browser knows of it
	})
}

// identify returns the person behind a request, which must have both the session cookie and its proof.
func (c *console) identify(r *http.Request) (person, error) {
	for _, cookie := range r.CookiesNamed(c.tickets.cookieName()) {
		name, ok := c.tickets.open(forSession, cookie.Value, time.Now())
		if !ok || !same(r.Header.Get(proofHeader), c.tickets.proof(cookie.Value)) {
			continue
		}
		account, err := c.Registry.Account(r.Context(), name)
		if err != nil {
			return person{}, err
		}
		if account.Revoked || account.Role == registry.Agent {
			return person{}, protocol.Refusal(codeLoginRequired, "the credential of %s was revoked", name)
		}
		return person{account.Name, account.Role}, nil
	}
	return person{}, protocol.Refusal(codeLoginRequired, "your login has ended; log in again")
}

func me(_ *http.Request, who person) (any, error) { return who, nil }
