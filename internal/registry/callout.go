package registry

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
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
	name, given, from := request.ConnectOptions.Username, request.ConnectOptions.Password, request.ClientInformation.Host
	account, err := r.Authenticate(ctx, name, given)
	if err != nil {
		if protocol.AsRefusal(err).Code != pb.CodeUnavailable {
			r.LoginFailed(ctx, from, name, "NATS: "+err.Error())
		}
		response.Error = err.Error()
		return response.Encode(issuer)
	}
	if account.Role == Agent && name != LocalAgent && hashToken(given) != account.TokenHash {
		r.events.CountAdmin(&record.Admin{Actor: OwnerReviewer, Action: record.RunAs, Subject: name, Detail: "with the owner's token, from " + from}, OwnerReviewer)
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
