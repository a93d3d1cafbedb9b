package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/registry"
)

var versionShape = regexp.MustCompile(`^[0-9a-fA-F]{4,12}$`)

func newPolicyShowCommand(a *app) *cobra.Command {
	cmd := command("show AGENT|VERSION", "Print an agent's policy, or any earlier one by its version, with every default",
		"airlock policy show local", "airlock policy show 3f9a1c0b7e21")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		ctx, name, document := cmd.Context(), args[0], ""
		isVersion := versionShape.MatchString(name)
		if !isVersion || os.Getenv(urlVariable) == "" { // an auditor can read versions, and only in the audit
			err = a.asOperator(ctx, func(n *node.Node) (err error) {
				document, err = policyInForce(ctx, n, name)
				return err
			})
		}
		if err == nil && document == "" && isVersion {
			err = a.readAudit(ctx, func(s *audit.Client) (err error) {
				document, err = s.Policy(ctx, name)
				return err
			})
		}
		switch {
		case err != nil:
			return err
		case document == "":
			return fmt.Errorf("there is no agent and no policy's version %.80q; see 'airlock user list' and 'airlock audit admin'", name)
		}
		return a.printJSON([]byte(document))
	}
	return cmd
}

// policyInForce returns the policy of the agent with that name, or else the one in force with that whole version, or "".
func policyInForce(ctx context.Context, n *node.Node, name string) (string, error) {
	account, err := n.Registry.Account(ctx, name)
	accounts := []registry.Account{account}
	switch {
	case account.Known && account.Role != registry.Agent:
		err = fmt.Errorf("%s has the role %s, and only agents have policies", name, account.Role)
	case err == nil && !account.Known && versionShape.MatchString(name):
		accounts, err = n.Registry.Accounts(ctx)
	}
	if err != nil {
		return "", err
	}
	for _, each := range accounts {
		p, err := n.Policies.Of(each)
		if err != nil {
			return "", err
		}
		if account.Known || strings.EqualFold(p.Version, name) {
			return string(p.Canonical), nil
		}
	}
	return "", nil
}
