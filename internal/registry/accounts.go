package registry

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Roles. A name never changes its role, so whoever sends a job can never approve one.
const (
	Agent    = "agent"
	Reviewer = "reviewer"
	Auditor  = "auditor"
)

// The home's owner has two names: one sends jobs, and the other reviews them.
const (
	LocalAgent    = "local"
	OwnerReviewer = "owner"
)

const accountPrefix = prefix + "account."

// Account is all that is known of a name. A name that was never added is an
// agent with no credential of its own and no policy.
type Account struct {
	Name string `json:"-"`
	// Known is false for a name that was never added, until it has a policy or a standing.
	Known     bool            `json:"-"`
	Role      string          `json:"role"`
	TokenHash string          `json:"token_hash,omitempty"`
	Revoked   bool            `json:"revoked,omitempty"`
	Policy    json.RawMessage `json:"policy,omitempty"`
	// PolicyText is the policy as its author wrote it, if it came as text.
	PolicyText string `json:"policy_text,omitempty"`
	Standing
}

func (a *Account) identify(name string) {
	a.Name, a.Known = name, a.Role != "" || name == LocalAgent || name == OwnerReviewer
	switch {
	case name == OwnerReviewer:
		a.Role = Reviewer
	case a.Role == "":
		a.Role = Agent
	}
}

func checkName(name string) error {
	if !protocol.ValidName(name) {
		return protocol.Refusal(pb.CodeInvalidRequest, "the name %.80q is not valid: use %s", name, protocol.NameRule)
	}
	return nil
}

// Account returns what is known of a name.
func (r *Registry) Account(ctx context.Context, name string) (Account, error) {
	if err := checkName(name); err != nil {
		return Account{}, err
	}
	account, _, err := read[Account](ctx, r.stream, accountPrefix+name)
	account.identify(name)
	return account, err
}

// Accounts returns every name that has a credential, a policy or a standing.
func (r *Registry) Accounts(ctx context.Context) ([]Account, error) {
	return entriesUnder(ctx, r, accountPrefix, r.Account)
}

// administer changes an account, and records that. The function returns the event, or nil if it needs none.
func (r *Registry) administer(ctx context.Context, name string, change func(*Account) (*record.Admin, error)) (Account, error) {
	if err := checkName(name); err != nil {
		return Account{}, err
	}
	return updateRecorded(ctx, r, accountPrefix+name, func(a *Account) (*record.Admin, error) {
		a.identify(name)
		event, err := change(a)
		if event != nil {
			event.Subject = name
		}
		return event, err
	})
}

// AddUser gives a name a role and returns its token, of which only a hash is kept.
func (r *Registry) AddUser(ctx context.Context, name, role string) (token string, err error) {
	if !slices.Contains([]string{Agent, Reviewer, Auditor}, role) {
		return "", fmt.Errorf("there is no role %q: use agent, reviewer or auditor", role)
	}
	if slices.Contains([]string{LocalAgent, OwnerReviewer, job.ByPolicy, work.Login, r.cfg.NATS.FrontUser, r.cfg.NATS.CoreUser}, name) {
		return "", fmt.Errorf("the name %q is Airlock's own: choose another", name)
	}
	token = rand.Text()
	_, err = r.administer(ctx, name, func(a *Account) (*record.Admin, error) {
		switch {
		case a.Revoked:
			return nil, fmt.Errorf("%s was revoked, and a name is never given out twice: choose another", name)
		case a.TokenHash != "":
			return nil, fmt.Errorf("the user %s exists already: choose another name", name)
		case a.Known && a.Role != role:
			return nil, fmt.Errorf("%s is already known as an agent: choose another name", name)
		}
		a.Role, a.TokenHash = role, hashToken(token)
		return &record.Admin{Action: record.UserAdd, Detail: "role " + role}, nil
	})
	return token, err
}

// Revoke ends a user's access, from its next request on. Its open connections stay until bus.Disconnect.
func (r *Registry) Revoke(ctx context.Context, name string) error {
	_, err := r.administer(ctx, name, func(a *Account) (*record.Admin, error) {
		if a.TokenHash == "" {
			return nil, fmt.Errorf("there is no added user %s: see 'airlock user list'", name)
		}
		if a.Revoked {
			return nil, nil
		}
		a.Revoked = true
		return &record.Admin{Action: record.UserRevoke, Detail: "role " + a.Role}, nil
	})
	return err
}

// SetPolicy installs an agent's policy.
func (r *Registry) SetPolicy(ctx context.Context, p *policy.Policy) error {
	_, err := r.administer(ctx, p.Agent, func(a *Account) (*record.Admin, error) {
		return a.setPolicy(p, nil)
	})
	return err
}

func (a *Account) setPolicy(p *policy.Policy, text []byte) (*record.Admin, error) {
	if a.Role != Agent {
		return nil, fmt.Errorf("%s is a %s, and only agents have policies", p.Agent, a.Role)
	}
	a.Policy, a.PolicyText = p.Canonical(), string(text)
	return &record.Admin{Action: record.PolicyAdd, Detail: "version " + p.Version(), Policy: a.Policy, PolicyVersion: p.Version()}, nil
}

// Authenticate returns the account that a name and token open. The owner's
// agent token opens any agent's, which is how `run --agent` works.
func (r *Registry) Authenticate(ctx context.Context, name, token string) (Account, error) {
	account, err := r.Account(ctx, name)
	if err != nil {
		return Account{}, err
	}
	given := []byte(hashToken(token))
	is := func(hash string) bool { return token != "" && subtle.ConstantTimeCompare(given, []byte(hash)) == 1 }
	valid := is(account.TokenHash) ||
		account.Role == Agent && is(hashToken(r.cfg.Owner.AgentToken)) ||
		name == OwnerReviewer && is(hashToken(r.cfg.Owner.ReviewerToken))
	if !valid || account.Revoked {
		return Account{}, protocol.Refusal(pb.CodeForbidden, "the name or the token is wrong, or was revoked")
	}
	return account, nil
}

// hashToken needs no salt or stretching: tokens are 128 random bits.
func hashToken(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}
