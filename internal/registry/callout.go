package registry

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/airlock/airlock/internal/protocol"
)

// frontAccount is the NATS account in which users land.
const frontAccount = "AIRLOCK"

// ServeLogins answers the NATS servers' auth callouts until stop is called.
func (r *Registry) ServeLogins(ctx context.Context, log *slog.Logger) (stop func(), err error) {
	issuer, err := nkeys.FromSeed([]byte(r.cfg.NATS.IssuerSeed))
	if err != nil {
		return nil, fmt.Errorf("nats.issuer_seed is not an nkey seed: %w", err)
	}
	sub, err := r.bus.Core.QueueSubscribe("$SYS.REQ.USER.AUTH", "logins", func(m *nats.Msg) {
		go func() {
			answer, err := r.login(ctx, issuer, string(m.Data))
			if err == nil {
				err = m.Respond([]byte(answer))
			}
			if err != nil {
				log.Warn("could not answer a login", "error", err)
			}
		}()
	})
	if err != nil {
		return nil, fmt.Errorf("serve logins: %w", err)
	}
	return func() { _ = sub.Unsubscribe() }, nil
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
