package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/text"
)

func newPolicyCommand(a *app) *cobra.Command {
	var encoding text.Encoding
	add := command("add FILE", "Install an agent's policy; it is in force when this returns",
		"airlock policy add cleanup-bot.json", "airlock policy preset coding my-agent | airlock policy add -")
	add.RunE = func(cmd *cobra.Command, args []string) error {
		p, source, err := a.readPolicy(args[0], encoding)
		if err != nil {
			return err
		}
		return a.asOperator(cmd.Context(), func(n *node.Node) error {
			if _, err := n.Registry.RewritePolicy(cmd.Context(), p.Agent, func(registry.Account) ([]byte, error) { return source, nil }); err != nil {
				return err
			}
			return a.printPolicy(p, "is in force", poolWarnings(cmd.Context(), n, p.Pool)...)
		})
	}
	check := command("check FILE", "Validate a policy without installing it", "airlock policy check cleanup-bot.json")
	check.RunE = func(_ *cobra.Command, args []string) error {
		p, _, err := a.readPolicy(args[0], encoding)
		if err != nil {
			return err
		}
		return a.printPolicy(p, "is valid")
	}
	schema := command("schema", "Print the JSON Schema of a policy", "airlock policy schema > policy.schema.json")
	schema.RunE = func(*cobra.Command, []string) error { return a.printJSON(policy.Schema()) }
	encodingFlag(&encoding, add)
	encodingFlag(&encoding, check)
	return parent("policy", "Install, change, check and print policies",
		add, newAllowCommand(a), newEditCommand(a), check, newPolicyShowCommand(a), schema, newPresetCommand(a))
}

func newPresetCommand(a *app) *cobra.Command {
	var workspace string
	cmd := command("preset "+strings.Join(policy.PresetNames(), "|")+" AGENT", "Print a policy to start from",
		"airlock policy preset coding my-agent --workspace ~/project > my-agent.yaml")
	cmd.Args = takes(2, 2)
	cmd.ValidArgs = policy.PresetNames()
	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		if workspace, err = a.workspacePath(workspace); err != nil {
			return err
		}
		data, err := policy.Preset(args[0], args[1], workspace)
		if err != nil {
			return err
		}
		if !a.json {
			_, err = a.stdout.Write(data)
			return err
		}
		p, err := policy.Parse(args[0], data)
		if err != nil {
			return err
		}
		return a.printJSON(p.Canonical())
	}
	cmd.Flags().StringVar(&workspace, "workspace", "", "the agent's `directory`")
	return cmd
}

// readPolicy returns a file's policy, and its text as UTF-8.
func (a *app) readPolicy(name string, encoding text.Encoding) (*policy.Policy, []byte, error) {
	source := a.stdin
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, nil, err
		}
		defer func() { _ = file.Close() }()
		source = file
	}
	data, err := io.ReadAll(io.LimitReader(encoding.Reader(source), policy.MaxSize+1))
	if err != nil {
		return nil, nil, err
	}
	if err := text.Check(1, data); err != nil && len(data) <= policy.MaxSize { // the limit may have cut a character
		return nil, nil, fmt.Errorf("%s: %w", name, err)
	}
	p, err := policy.Parse(name, data)
	return p, data, err
}

func (a *app) printPolicy(p *policy.Policy, state string, more ...string) error {
	home, _ := os.UserHomeDir() // without one, paths under ~ get no warnings
	warnings := append(append([]string{}, p.Warnings(home)...), more...)
	for _, warning := range warnings {
		if !a.json {
			a.note("warning: %s", text.Line(warning))
		}
	}
	summary := map[string]any{"agent": p.Agent, "version": p.Version(), "warnings": warnings}
	return a.report(summary, "The policy of %s (version %s) %s.", p.Agent, p.Version(), state)
}

// printJSON prints a document: on one line with --json, and otherwise indented.
func (a *app) printJSON(document json.RawMessage) error {
	var indented bytes.Buffer
	if err := json.Indent(&indented, bytes.TrimSpace(document), "", "  "); err != nil {
		return err
	}
	return a.report(document, "%s", &indented)
}
