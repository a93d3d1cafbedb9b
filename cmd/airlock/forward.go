package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// forwarding is one port of a session, and where it is opened.
type forwarding struct {
	Agent   string `json:"agent,omitempty"`
	Session string `json:"session"`
	Port    int    `json:"port"`
	Address string `json:"address"`
}

func newForwardCommand(a *app) *cobra.Command {
	var f forwarding
	cmd := command("forward --session S PORT[:LOCAL]", "Open a session's port on this machine's loopback",
		"airlock forward --session work 5173", "airlock forward --session work 80:8080")
	cmd.Args = takes(1, 1)
	cmd.Long = `Open a TCP port of a session's jobs on 127.0.0.1, until you press Ctrl-C. LOCAL is
PORT unless given, and 0 picks a free one. The server may start, or restart, later.

What the port serves is the agent's code, and your browser runs it outside the sandbox.`
	cmd.Flags().StringVar(&f.Session, "session", "", "the session's `name`, as 'airlock jobs' shows it")
	cmd.Flags().StringVar(&f.Agent, "agent", "", "the `name` of its agent, if several have such a session")
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		if f.Session == "" {
			return errors.New("name the session with --session; 'airlock jobs' shows each job's")
		}
		f.Port, f.Address, err = parsePorts(args[0])
		return err
	}
	return a.following(cmd, func(ctx context.Context, c *client.Client, _ []string) error { return a.forward(ctx, c, f) })
}

func parsePorts(arg string) (port int, address string, err error) {
	remote, local, two := strings.Cut(arg, ":")
	if !two {
		local = remote
	}
	number, errRemote := strconv.ParseUint(remote, 10, 16)
	if _, errLocal := strconv.ParseUint(local, 10, 16); errRemote != nil || errLocal != nil || number == 0 {
		return 0, "", fmt.Errorf("%.40q is not PORT or PORT:LOCAL; ports go from 1 to 65535", arg)
	}
	return int(number), "127.0.0.1:" + local, nil
}

func (a *app) forward(ctx context.Context, c *client.Client, f forwarding) error {
	// A trial connection reports a wrong port or session here, rather than later in the browser.
	trial, absent := c.Dial(ctx, f.Agent, f.Session, f.Port)
	if absent == nil {
		_ = trial.CloseWrite()
	} else if protocol.AsRefusal(absent).GetCode() != pb.CodeNotFound {
		return absent
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", f.Address)
	if err != nil {
		return fmt.Errorf("%w; name another local port, as in %d:0", err, f.Port)
	}
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	f.Address = listener.Addr().String()
	if err := a.report(f, "Port %d of the session %s is at http://%s until you press Ctrl-C.", f.Port, text.Line(f.Session), f.Address); err != nil {
		return err
	}
	note := func(err error) {
		if err != nil && ctx.Err() == nil {
			a.note("%s", text.Line(err.Error()))
		}
	}
	for note(absent); ; {
		local, err := listener.Accept()
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		go func() { note(f.carry(ctx, c, local.(*net.TCPConn))) }()
	}
}

// carry relays one connection to the session's port. It returns an error only if it cannot connect: both ends see a later one.
func (f forwarding) carry(ctx context.Context, c *client.Client, local *net.TCPConn) error {
	defer func() { _ = local.Close() }()
	remote, err := c.Dial(ctx, f.Agent, f.Session, f.Port)
	if err != nil {
		return err
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = io.Copy(remote, local)
		_ = remote.CloseWrite()
	}()
	if _, err := io.Copy(local, remote); err == nil && local.CloseWrite() == nil {
		<-sent
	}
	return nil
}
