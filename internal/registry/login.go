package registry

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"log/slog"
	"regexp"
	"strings"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// frontAccount is the NATS account in which users land.
const frontAccount = "AIRLOCK"

// ServeLogins answers the NATS servers' auth callouts until the group stops.
func (r *Registry) ServeLogins(g *routine.Group, log *slog.Logger) error {
	issuer, err := nkeys.FromSeed([]byte(r.cfg.NATS.IssuerSeed))
	if err != nil {
		return fmt.Errorf("nats.issuer_seed is not an nkey seed: %w", err)
	}
	return bus.Serve(g, r.bus.Core, "$SYS.REQ.USER.AUTH", "logins", log, func(ctx context.Context, _ *nats.Conn, m *nats.Msg) error {
		answer, err := r.login(ctx, issuer, string(m.Data))
		if err != nil {
			return err
		}
		return m.Respond([]byte(answer))
	})
}

func (r *Registry) login(ctx context.Context, issuer nkeys.KeyPair, token string) (string, error) {
	request, err := jwt.DecodeAuthorizationRequestClaims(token)
	if err != nil {
		return "", err
	}
	response := jwt.NewAuthorizationResponseClaims(request.UserNkey)
	response.Audience = request.Server.ID
	account, err := r.admit(ctx, "NATS", request.ClientInformation.Host, request.ConnectOptions.Username, request.ConnectOptions.Password)
	if err != nil {
		response.Error = err.Error()
		return response.Encode(issuer)
	}
	user := jwt.NewUserClaims(request.UserNkey)
	user.Name, user.Audience, user.Permissions = account.Name, frontAccount, permissions(account)
	if response.Jwt, err = user.Encode(issuer); err != nil {
		return "", err
	}
	return response.Encode(issuer)
}

// permissions are what proves who sent a message: a user can publish only on
// subjects that hold its name.
func permissions(a Account) jwt.Permissions {
	var p jwt.Permissions
	p.Pub.Allow.Add(protocol.Job + a.Name + ".*")
	watched := ">"
	if a.Role == Agent {
		p.Pub.Allow.Add(protocol.Run+a.Name, protocol.Submit+a.Name)
		watched = a.Name + ".>"
	}
	p.Sub.Allow.Add(protocol.InboxPrefix(a.Name)+".>", protocol.Result+watched, protocol.Output+watched, protocol.Activity+watched)
	return p
}

// APIKeyPrefix starts every API key.
const APIKeyPrefix = "e2b_"

// APIKey spells a name and its token as one key for the HTTP front, in the form that E2B's clients expect.
func APIKey(name, token string) string {
	return APIKeyPrefix + hex.EncodeToString([]byte(name+":"+token))
}

// AuthenticateKey returns the account that an API key opens, and counts a failure as a failed login from that host.
func (r *Registry) AuthenticateKey(ctx context.Context, from, key string) (Account, error) {
	digits, prefixed := strings.CutPrefix(key, APIKeyPrefix)
	login, err := hex.DecodeString(digits)
	name, token, found := strings.Cut(string(login), ":")
	if err != nil || !prefixed || !found || !protocol.ValidName(name) {
		r.LoginFailed(ctx, from, "", "HTTP: the API key is missing or malformed")
		return Account{}, protocol.Refusal(pb.CodeForbidden, "the API key is missing or malformed; use the api_key that 'airlock user add' printed")
	}
	return r.admit(ctx, "HTTP", from, name, token)
}

// admit is Authenticate for a login by some protocol, with what the audit must know of it.
func (r *Registry) admit(ctx context.Context, by, from, name, token string) (Account, error) {
	account, err := r.Authenticate(ctx, name, token)
	switch {
	case err != nil && protocol.AsRefusal(err).Code != pb.CodeUnavailable:
		r.LoginFailed(ctx, from, name, by+": "+err.Error())
	case err == nil && account.Role == Agent && name != LocalAgent && hashToken(token) != account.TokenHash:
		r.events.CountAdmin(&record.Admin{Actor: OwnerReviewer, Action: record.RunAs, Subject: name, Detail: "with the owner's token, from " + from}, OwnerReviewer)
	}
	return account, err
}

var tokenShape = regexp.MustCompile(`[A-Z2-7]{26}`)

// LoginFailed counts a refused login from a host, for the audit and the metrics.
func (r *Registry) LoginFailed(ctx context.Context, from, name, why string) {
	r.failedLogins.Add(1)
	known := name
	if account, err := r.Account(ctx, name); err != nil || !account.Known {
		// People do paste their token where the name goes.
		known, name = "", text.Clip(tokenShape.ReplaceAllString(name, "(a token)"), 64)
	}
	why = tokenShape.ReplaceAllString(strings.TrimSpace(why), "(a token)")
	r.events.CountAdmin(&record.Admin{Actor: cmp.Or(from, "unknown"), Action: record.LoginFailed, Subject: name, Detail: why}, known)
}

// FailedLogins returns how many logins this process has refused.
func (r *Registry) FailedLogins() uint64 { return r.failedLogins.Load() }
