package registry

import (
	"context"
	"encoding/hex"
	"strings"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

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
