package node

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/work"
)

// AddAuditLogin gives an auditor a login to ClickHouse, and returns its addresses. The password is not the user's
// token, so that the redacted record can be handed over alone.
func (n *Node) AddAuditLogin(ctx context.Context, user string) (native, http string, err error) {
	password := rand.Text()
	if _, err := n.setAuditLogin(ctx, user, fmt.Sprintf("%x", sha256.Sum256([]byte(password)))); err != nil {
		return "", "", err
	}
	withLogin := func(address string) string {
		u, err := url.Parse(address)
		if err != nil || u.Host == "" {
			return ""
		}
		query := u.Query()
		for _, key := range []string{"user", "username", "password"} {
			query.Del(key)
		}
		u.User, u.RawQuery = url.UserPassword(auditLogin(user), password), query.Encode()
		return u.String()
	}
	settings := n.Config.ClickHouse
	return withLogin(cmp.Or(settings.ReaderURL, settings.URL)), withLogin(settings.HTTPURL), nil
}

// RevokeUser ends a user's account, connections and login to ClickHouse. It can be repeated, to finish what a server's
// outage left undone. sharedLogin says that the user is an auditor with no login of its own, who may know a shared one.
func (n *Node) RevokeUser(ctx context.Context, user string) (sharedLogin bool, err error) {
	if err := n.Registry.Revoke(ctx, user); err != nil {
		return false, err
	}
	var left error
	if err := n.Bus.Disconnect(ctx, user); err != nil {
		left = fmt.Errorf("its connections to NATS may still be open: %w", err)
	}
	account, err := n.Registry.Account(ctx, user)
	if err == nil && account.Role == registry.Auditor {
		var existed bool
		existed, err = n.setAuditLogin(ctx, user, "")
		sharedLogin = err == nil && !existed
	}
	if err != nil {
		left = errors.Join(left, fmt.Errorf("a login of its own to ClickHouse would still work: %w", err))
	}
	if left != nil {
		return sharedLogin, fmt.Errorf("%s is revoked, but %w\nmend that, and revoke it again", user, left)
	}
	return sharedLogin, nil
}

// auditLogin has the prefix to which clickhouse-users.xml limits the logins that Airlock may make.
func auditLogin(user string) string { return "auditor_" + user }

// setAuditLogin drops the login if passwordHash is "".
func (n *Node) setAuditLogin(ctx context.Context, user, passwordHash string) (existed bool, err error) {
	const patience = 2 * time.Minute
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	login, had := &work.AuditLogin{Name: auditLogin(user), PasswordHash: passwordHash}, &wrapperspb.BoolValue{}
	if err := bus.Call(ctx, n.Bus.Core, bus.SetAuditLogin, patience, login, had); !errors.Is(err, nats.ErrNoResponders) {
		return had.Value, err
	}
	if n.Config.ClickHouse.URL == "" {
		return false, errors.New("this configuration has no clickhouse.url")
	}
	store, err := audit.Open(n.Config.ClickHouse.URL, "")
	if err != nil {
		return false, err
	}
	defer store.Close()
	if passwordHash == "" {
		return store.DropLogin(ctx, login.Name)
	}
	return false, store.SetLogin(ctx, login.Name, passwordHash)
}
