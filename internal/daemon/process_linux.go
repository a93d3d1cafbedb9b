package daemon

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

// keepDescriptors stops children from inheriting what this process inherited.
// A stack that held a caller's pipe would keep its reader waiting for ever.
func keepDescriptors() {
	open, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
}

func peer(conn net.Conn) (int, error) {
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return 0, err
	}
	var cred *syscall.Ucred
	controlErr := raw.Control(func(fd uintptr) {
		cred, err = syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	})
	if err := errors.Join(controlErr, err); err != nil {
		return 0, fmt.Errorf("find the stack's process: %w", err)
	}
	if cred.Pid == 0 {
		return 0, errors.New("the stack runs in another PID namespace; stop it from there")
	}
	return int(cred.Pid), nil
}

// EnterScope moves this process to a systemd scope of its own, in which it may
// make cgroups: a login's cgroup is shared, and belongs to root. It does nothing
// without systemd and cgroup v2, or where the process has a cgroup to itself, as a service has.
func EnterScope(ctx context.Context) error {
	membership, _ := os.ReadFile("/proc/self/cgroup")
	_, group, _ := strings.Cut(string(membership), "0::")
	members, errV2 := os.ReadFile("/sys/fs/cgroup" + strings.TrimSpace(group) + "/cgroup.procs")
	_, errSystemd := os.Stat("/run/systemd/system")
	pid := os.Getpid()
	if errV2 != nil || errSystemd != nil || strings.TrimSpace(string(members)) == strconv.Itoa(pid) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 90*time.Second) // systemd's own patience with a start
	defer cancel()
	manager, err := systemd.NewConnection(func() (*dbus.Conn, error) { return dialManager(ctx) })
	if err != nil {
		return fmt.Errorf("reach systemd: %w; 'loginctl enable-linger' starts it for this user", err)
	}
	defer manager.Close()
	done := make(chan string, 1)
	if _, err := manager.StartTransientUnitContext(ctx, fmt.Sprintf("airlock-%d.scope", pid), "fail", []systemd.Property{
		systemd.PropDescription("Airlock"),
		systemd.PropPids(uint32(pid)),
		{Name: "Delegate", Value: dbus.MakeVariant(true)},
		{Name: "TasksMax", Value: dbus.MakeVariant(uint64(math.MaxUint64))},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}, done); err != nil {
		return fmt.Errorf("ask systemd for a scope: %w", err)
	}
	select {
	case result := <-done:
		if result != "done" {
			return fmt.Errorf("systemd did not start the scope: %s", result)
		}
		return nil
	case <-ctx.Done():
		return fmt.Errorf("wait for the scope: %w", ctx.Err())
	}
}

// dialManager uses systemd's own socket, which needs neither a session bus nor a variable.
func dialManager(ctx context.Context) (*dbus.Conn, error) {
	dir := "/run"
	if uid := os.Geteuid(); uid != 0 {
		dir = fmt.Sprint("/run/user/", uid)
	}
	conn, err := dbus.Dial("unix:path="+dir+"/systemd/private", dbus.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	return conn, conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))})
}
