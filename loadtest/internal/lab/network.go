//go:build linux

package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/script"
)

// network is one cluster's bridge. The lab itself is on it, as its clients.
type network struct {
	number, hosts int
}

var networks atomic.Int32

func newNetwork() *network {
	if !entered {
		script.Check(errors.New("call lab.Enter first: outside the lab, a cluster would change the machine's network"))
	}
	n := &network{number: int(networks.Add(1)), hosts: 1}
	script.Check(ip("link add "+n.bridge()+" type bridge", "address add "+n.address(1)+"/24 dev "+n.bridge(), "link set "+n.bridge()+" up"))
	return n
}

func (n *network) bridge() string { return fmt.Sprint("bridge", n.number) }

func (n *network) address(host int) string { return fmt.Sprintf("10.%d.0.%d", n.number, host) }

// host is a network namespace with one link to the bridge.
type host struct {
	// Address is the host's IP address.
	Address      string
	namespace    *os.File
	port, bridge string
}

func (n *network) addHost() *host {
	n.hosts++
	h := &host{Address: n.address(n.hosts), port: fmt.Sprintf("port%d-%d", n.number, n.hosts), bridge: n.bridge()}
	err := onOwnThread(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			h.namespace, err = os.Open("/proc/thread-self/ns/net")
		}
		return err
	})
	if err != nil {
		script.Check(fmt.Errorf("make a host: %w", err))
	}
	script.Check(ip(fmt.Sprintf("link add %s type veth peer name eth0 netns /proc/%d/fd/%d", h.port, os.Getpid(), h.namespace.Fd()),
		"link set "+h.port+" master "+h.bridge+" up"))
	script.Check(h.on(func() error { return ip("link set lo up", "address add "+h.Address+"/24 dev eth0", "link set eth0 up") }))
	return h
}

// Cut drops all that the host sends and is sent. No connection is reset, as when a switch fails.
func (h *host) Cut() error { return ip("link set " + h.port + " nomaster") }

// Join ends a Cut.
func (h *host) Join() error { return ip("link set " + h.port + " master " + h.bridge) }

// on runs f on the host. The processes that it starts stay there.
func (h *host) on(f func() error) error {
	return onOwnThread(func() error {
		if err := unix.Setns(int(h.namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter the host %s: %w", h.Address, err)
		}
		return f()
	})
}

// The main thread cannot end, so no goroutine that changes its thread may land on it.
func init() { runtime.LockOSThread() }

// onOwnThread runs f on a thread that ends with it, so that no other goroutine meets its changes.
func onOwnThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- f()
	}()
	return <-done
}

func ip(commands ...string) error {
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %q (from the package iproute2): %w: %s", commands, err, out)
	}
	return nil
}
