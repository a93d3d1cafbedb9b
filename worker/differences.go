//go:build linux

package worker

import (
	"cmp"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/shell"
	"github.com/airlock/airlock/worker/internal/difference"
	"github.com/airlock/airlock/worker/internal/egress"
	"github.com/airlock/airlock/worker/internal/sandbox"
	"github.com/airlock/airlock/worker/internal/syscalls"
)

// watchDifferences returns the sandbox's Event, and the function that says afterwards where the job differed
// from the user's shell. A job without a workspace on the host expects nothing of the host, and learns nothing of it.
func (w *worker) watchDifferences(p plan, command sandbox.Job, proxy *egress.Proxy) (func(syscalls.Event, syscalls.Judgement), func(*execution) []string) {
	if p.image.used() {
		return p.watchImage()
	}
	if p.scratch() {
		return nil, nil
	}
	watch := difference.New(difference.Job{
		Agent: p.job.Agent(), Script: cmp.Or(command.Script, shell.Join(command.Argv)), Cwd: command.Cwd, Home: p.home,
		Roots: p.roots, Denied: p.mounts.Deny, Own: w.hidden, KeepsTmp: p.session != nil,
	})
	return watch.Observe, func(e *execution) []string { return watch.Sentences(w.endOf(p, command, e, proxy)) }
}

func (w *worker) endOf(p plan, command sandbox.Job, e *execution, proxy *egress.Proxy) difference.End {
	servedByPeer := func(port int) bool {
		return command.Peers != nil && slices.ContainsFunc(command.Peers(), func(peer sandbox.Peer) bool { return slices.Contains(peer.Ports(), port) })
	}
	listening := sync.OnceValue(difference.Listening)
	return difference.End{
		Failed: e.ExitCode != 0 && e.Limit == "" && !e.Canceled, Output: string(e.stdout.Data) + "\n" + string(e.stderr.Data),
		Shows: func(name string) bool {
			_, sent := command.Files[filepath.Clean(name)]
			return sent || e.Shows(name)
		},
		Closed: func(at netip.AddrPort) (string, bool) {
			host, _ := proxy.HostAt(at)
			port := int(at.Port())
			if host == at.Addr().String() {
				address, open := listening()[at.Port()]
				if !open || w.ownsPort(port) || servedByPeer(port) {
					return "", false
				}
				host = address.String()
			}
			entry, ok := policy.EntryFor(host, port)
			return entry, ok && !p.rules.Sandbox.Network.Lists(host, port)
		},
	}
}

// ownsPort reports whether a port may be one of Airlock's own services, which nobody should be told to allow.
func (w *worker) ownsPort(port int) bool {
	c := w.Config
	addresses := append(strings.Split(c.NATS.URL, ","), c.Redis.URL, c.ClickHouse.URL, c.ClickHouse.HTTPURL,
		"//"+c.Console.Listen, "//"+c.API.Listen, "//"+c.Metrics.Listen)
	return slices.ContainsFunc(addresses, func(address string) bool {
		u, err := url.Parse(address)
		return err == nil && u.Port() == strconv.Itoa(port)
	})
}
