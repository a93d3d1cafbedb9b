package console

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/aymanbagabas/go-udiff"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// user is an account without its credential.
type user struct {
	Name    string  `json:"name"`
	Role    string  `json:"role"`
	Revoked bool    `json:"revoked"`
	Paused  string  `json:"paused"`
	Spent   float64 `json:"spent"`
	// Policy is the version in force, for an agent.
	Policy string `json:"policy"`
}

func (c *console) users(r *http.Request, _ person) (any, error) {
	accounts, err := c.Registry.Accounts(r.Context())
	if err != nil {
		return nil, err
	}
	// The owner's agent and reviewer exist without a stored account.
	for _, name := range []string{registry.OwnerReviewer, registry.LocalAgent} {
		if c.Config.Owner.AgentToken != "" && !slices.ContainsFunc(accounts, func(a registry.Account) bool { return a.Name == name }) {
			own, err := c.Registry.Account(r.Context(), name)
			if err != nil {
				return nil, err
			}
			accounts = slices.Insert(accounts, 0, own)
		}
	}
	users := make([]user, len(accounts))
	for i, a := range accounts {
		users[i] = user{Name: a.Name, Role: a.Role, Revoked: a.Revoked, Paused: a.Paused, Spent: a.SpentOn(time.Now())}
		if a.Role == registry.Agent {
			p, err := c.Policies.Of(a)
			if err != nil {
				return nil, err
			}
			users[i].Policy = p.Version
		}
	}
	return users, nil
}

// policy returns an agent's current policy.
func (c *console) policy(r *http.Request, _ person) (any, error) {
	account, err := c.Registry.Account(r.Context(), r.PathValue("agent"))
	if err != nil {
		return nil, err
	}
	if account.Role != registry.Agent || !account.Known && account.Name != registry.LocalAgent {
		return nil, protocol.Refusal(pb.CodeNotFound, "there is no agent %s", account.Name)
	}
	p, err := c.Policies.Of(account)
	if err != nil {
		return nil, err
	}
	return map[string]string{"version": p.Version, "text": readable(string(p.Canonical))}, nil
}

const policyHistoryQuery = `SELECT time, actor, policy_version AS version, text FROM (
		SELECT time, actor, policy_version FROM admin_events
		WHERE action = '` + record.PolicyAdd + `' AND subject = unhex({agent:String}) ORDER BY time DESC LIMIT 200
	) AS added ANY LEFT JOIN (SELECT version AS kept, text FROM policies WHERE agent = unhex({agent:String})) AS texts ON policy_version = kept
	ORDER BY time DESC`

// policyHistory lists an agent's policies, newest first, each with its diff from the one before.
func (c *console) policyHistory(r *http.Request, _ person) (any, error) {
	rows, err := c.query(r.Context(), policyHistoryQuery, map[string]string{"agent": hex.EncodeToString([]byte(r.PathValue("agent")))})
	before := ""
	for _, row := range slices.Backward(rows) {
		stored, _ := row["text"].(string)
		text := readable(stored)
		row["text"] = text
		if before != "" {
			row["diff"] = udiff.Unified("before", "after", before, text)
		}
		before = text
	}
	return rows, err
}

// readable indents a policy's canonical form, which is one line.
func readable(policy string) string {
	var indented bytes.Buffer
	if json.Indent(&indented, []byte(policy), "", "  ") != nil {
		return policy
	}
	return indented.String() + "\n"
}
