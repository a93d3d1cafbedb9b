package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/integration"
	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/text"
)

func init() { register(newInitCommand) }

// installation is what init did.
type installation struct {
	Settings        string `json:"settings"`
	SettingsChanged bool   `json:"settings_changed"`
	Agent           string `json:"agent,omitempty"`
	// Policy is "installed" or "kept".
	Policy   string `json:"policy"`
	SelfTest string `json:"self_test"`
}

func newInitCommand(a *app) *cobra.Command {
	var h integration.Hook
	var project bool
	cmd := &cobra.Command{
		Use:   "init " + strings.Join(integration.Kinds(), "|"),
		Short: "Send a coding agent's shell commands through Airlock",
		Long: `Give the coding agent the coding preset unless it has a policy, test the hook
with a harmless command, and add the hook to the agent's settings. Your own
settings are kept, and running this again is safe.`,
		Example:   "  airlock init claude-code\n  airlock init codex --project --wait 90s",
		ValidArgs: integration.Kinds(),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := a.completeHook(&h, args); err != nil {
				return err
			}
			done, err := a.install(cmd.Context(), h, project)
			if err != nil {
				return err
			}
			return a.printInstallation(h, done)
		},
	}
	hookFlags(cmd, &h)
	cmd.Flags().BoolVar(&project, "project", false, "change the current project's settings instead of the user's")
	return cmd
}

// install writes the settings last: a hook that does not work would block every command.
func (a *app) install(ctx context.Context, h integration.Hook, project bool) (done installation, err error) {
	here, err := os.Getwd()
	if err != nil {
		return done, err
	}
	root, scope := integration.ProjectRoot(here), ""
	if project {
		scope = root
	}
	if done.Settings, err = h.SettingsFile(scope); err != nil {
		return done, err
	}
	if _, err := h.Install(done.Settings, false); err != nil {
		return done, err
	}
	done.Policy = "kept"
	anywhere, protected := false, false
	if os.Getenv(urlVariable) == "" { // otherwise the policy is the operator's affair
		done.Agent = cmp.Or(h.Agent, h.Kind)
		err = a.asOperator(ctx, func(n *node.Node) error {
			p, err := ensurePolicy(ctx, n, h, &done)
			if err == nil {
				home, _ := os.UserHomeDir() // without one, no glob under ~ matches
				anywhere, protected = p.Sandbox.Filesystem.AnyWorkspace, p.Protected(home, root, h.Program)
			}
			return err
		})
		if err != nil {
			return done, err
		}
	}
	if h.Exposed(root) && !protected {
		a.note("warning: %s lies within this project, where a command could replace it; list it under protected in the policy, or install it elsewhere and run init again", text.Line(h.Program))
	}
	if anywhere {
		if root, err = os.MkdirTemp("", "airlock-self-test-"); err != nil {
			return done, err
		}
		defer func() { _ = os.RemoveAll(root) }()
	}
	if err := h.SelfTest(ctx, root); err != nil {
		return done, fmt.Errorf("the self-test in %s failed, so %s was left as it is: %w\nRun this in a project that the agent's policy allows, or see 'airlock doctor'", root, done.Settings, err)
	}
	done.SelfTest = "passed"
	done.SettingsChanged, err = h.Install(done.Settings, true)
	return done, err
}

// ensurePolicy returns the agent's policy. An agent without one gets the coding
// preset, with Airlock's own programs protected: the preset applies edits at
// once, and the next call would run an edited hook on the host.
func ensurePolicy(ctx context.Context, n *node.Node, h integration.Hook, done *installation) (*policy.Policy, error) {
	account, err := n.Registry.Account(ctx, done.Agent)
	if err != nil {
		return nil, err
	}
	name := "the policy of " + done.Agent
	if len(account.Policy) > 0 {
		return policy.Parse(name, account.Policy)
	}
	source, err := policy.Preset("coding", done.Agent, "")
	if err != nil {
		return nil, err
	}
	p, err := policy.Parse(name, source)
	if err != nil {
		return nil, err
	}
	p.Sandbox.Filesystem.Protected = append(p.Sandbox.Filesystem.Protected, h.ProgramGlobs()...)
	if p, err = policy.Parse(name, p.Canonical()); err != nil {
		return nil, err
	}
	done.Policy = "installed"
	return p, n.Registry.SetPolicy(ctx, p)
}

func (a *app) printInstallation(h integration.Hook, done installation) error {
	if a.json {
		return a.print(done)
	}
	if done.Policy == "installed" {
		a.say("Installed the coding preset for the agent %s; see 'airlock policy show %[1]s'.", done.Agent)
	} else {
		a.say("Kept the agent's policy.")
	}
	a.say("The self-test passed: a rewritten command ran in a sandbox.")
	if done.SettingsChanged {
		a.say("Added the hook to %s. Restart %s, and trust the hook if it asks.", text.Line(done.Settings), h.Kind)
	} else {
		a.say("The hook is already in %s.", text.Line(done.Settings))
	}
	a.say("Decide on held jobs with 'airlock review'. The agent's own file tools are not covered.")
	return nil
}
