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

// DropAuditLogin ends an auditor's login to ClickHouse, and reports whether there was one.
func (n *Node) DropAuditLogin(ctx context.Context, user string) (existed bool, err error) {
	return n.setAuditLogin(ctx, user, "")
}

// auditLogin has the prefix to which clickhouse-users.xml limits the logins that Airlock may make.
func auditLogin(user string) string { return "auditor_" + user }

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
