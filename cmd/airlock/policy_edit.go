package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/text"
)

func newAllowCommand(a *app) *cobra.Command {
	cmd := command("allow AGENT HOST...", "Let an agent read from hosts or registries",
		"airlock policy allow local @npm docs.example.com", "airlock policy allow local --tcp 127.0.0.1:5432")
	cmd.Long = "Add hosts to the agent's sandbox.network.allow, and keep the rest of its policy as\n" +
		"it was written. Writing to them still waits for approval. HOST is a name or an\n" +
		"address with an optional port, a wildcard such as '*.example.com', or one of\n" + strings.Join(policy.Registries(), ", ") + "."
	tcp := cmd.Flags().Bool("tcp", false, "permit plain connections, as a database needs; they are not inspected, so they can write")
	return a.operating(cmd, func(ctx context.Context, n *node.Node, args []string) error {
		p, err := allowHosts(ctx, n, args[0], args[1:], *tcp)
		if err != nil {
			return err
		}
		return a.printPolicy(p, "is in force, and allows "+text.Line(strings.Join(args[1:], ", ")))
	})
}

func allowHosts(ctx context.Context, n *node.Node, agent string, hosts []string, tcp bool) (*policy.Policy, error) {
	if _, err := writtenPolicy(ctx, n, agent); err != nil {
		return nil, err
	}
	return n.Registry.RewritePolicy(ctx, agent, func(account registry.Account) ([]byte, error) {
		source, err := n.Policies.Written(account)
		if err != nil {
			return nil, err
		}
		return policy.Allow(source, hosts, tcp)
	})
}

// writtenPolicy returns the text of an agent's policy. It refuses an unknown name, which is more likely a typo than a new agent.
func writtenPolicy(ctx context.Context, n *node.Node, agent string) ([]byte, error) {
	account, err := n.Registry.Account(ctx, agent)
	if err != nil {
		return nil, err
	}
	if !account.Known {
		return nil, fmt.Errorf("there is no agent %s; see 'airlock user list', or give it a policy with 'airlock policy add'", agent)
	}
	return n.Policies.Written(account)
}

func newEditCommand(a *app) *cobra.Command {
	cmd := command("edit AGENT", "Open an agent's policy in your editor, as it was written", "airlock policy edit local")
	cmd.Long = "Open the policy in $VISUAL, $EDITOR or vi, with its comments and layout. What you\nsave is checked, and is in force when this returns."
	return a.operating(cmd, a.editPolicy)
}

func (a *app) editPolicy(ctx context.Context, n *node.Node, args []string) error {
	agent := args[0]
	before, err := writtenPolicy(ctx, n, agent)
	if err != nil {
		return err
	}
	file, err := a.edit(agent, before)
	if err != nil {
		return err
	}
	_, after, err := a.readPolicy(file, text.Encoding{})
	var p *policy.Policy
	if err == nil {
		p, err = n.Registry.RewritePolicy(ctx, agent, func(account registry.Account) ([]byte, error) {
			now, err := n.Policies.Written(account)
			if err == nil && !bytes.Equal(now, before) {
				err = errors.New("the policy was replaced while you edited it")
			}
			return after, err
		})
	}
	if err != nil {
		return fmt.Errorf("%w. Nothing was changed; your text is in %s, which 'airlock policy add' installs", err, file)
	}
	_ = os.Remove(file) // it holds no secret
	return a.printPolicy(p, "is in force", poolWarnings(ctx, n, p.Pool)...)
}

// edit lets the user change a policy's text in a new file, and returns the file's name.
func (a *app) edit(agent string, source []byte) (string, error) {
	extension := ".yaml"
	if json.Valid(source) {
		extension = ".json"
	}
	file, err := os.CreateTemp("", agent+"-*"+extension)
	if err != nil {
		return "", err
	}
	_, err = file.Write(source)
	if err = errors.Join(err, file.Close()); err == nil {
		// As with git, the setting is a line of shell, so it may have arguments.
		editor := cmp.Or(os.Getenv("VISUAL"), os.Getenv("EDITOR"), "vi")
		cmd := exec.Command("/bin/sh", "-c", editor+` "$1"`, editor, file.Name())
		cmd.Stdin, cmd.Stdout, cmd.Stderr = a.stdin, a.stderr, a.stderr
		if err = cmd.Run(); err != nil {
			err = fmt.Errorf("the editor %q failed, so nothing was changed: %v", editor, err)
		}
	}
	if err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}
