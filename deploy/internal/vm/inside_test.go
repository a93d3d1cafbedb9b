//go:build vm

package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"
)

// These tests install packages and format disks, so they run only in the machine that main boots.
func TestMain(m *testing.M) {
	if boot, _ := os.ReadFile("/proc/cmdline"); !strings.Contains(string(boot), "systemd.wants=tests.service") {
		fmt.Println("run these tests with ./task test:vm")
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// login runs a script as a login does: in a session that systemd knows of, whose cgroup belongs to root.
// What the script prints must match each pattern.
func login(t *testing.T, user, script string, patterns ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Minute)
	defer cancel()
	var out bytes.Buffer
	cmd := exec.CommandContext(ctx, "runuser", "--login", user, "--command", "set -e; "+script)
	cmd.Stdout, cmd.WaitDelay = io.MultiWriter(&out, t.Output()), time.Second
	cmd.Stderr = cmd.Stdout
	t.Logf("%s$ %s", user, script)
	must(t, cmd.Run())
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).Match(out.Bytes()) {
			t.Errorf("nothing matches %q", pattern)
		}
	}
	return out.String()
}

// stayLoggedIn keeps a terminal open, since a user's systemd ends with the last one.
func stayLoggedIn(t *testing.T, user string) {
	terminal := exec.Command("runuser", "--login", user, "--command", "cat")
	keys, err := terminal.StdinPipe()
	must(t, err)
	must(t, terminal.Start())
	t.Cleanup(func() { _, _ = keys.Close(), terminal.Wait() })
}

const (
	bothLanes = `(?s)ok +namespace lane +runs jobs and enforces every limit.*ok +gvisor lane +runs jobs and enforces every limit`
	cgroupOf  = `pid=$(airlock status --json | grep -o '"pid":[0-9]*' | head -1); cat /proc/${pid#*:}/cgroup; `
	stopStack = `airlock down; tail -n 30 ~/.local/state/airlock/airlock.log`
)

func TestTheArchiveAsAnOrdinaryUser(t *testing.T) {
	stayLoggedIn(t, "user")
	login(t, "user", `uname -r; mkdir -p airlock bin work; tar -xzf /mnt/airlock-*.tar.gz -C airlock --strip-components=1; ln -s ~/airlock/airlock bin/`)
	t.Cleanup(func() { login(t, "user", "rm -rf bin airlock .claude .local") })
	t.Run("doctor", func(t *testing.T) { login(t, "user", "airlock doctor", bothLanes) })
	t.Run("stack", func(t *testing.T) {
		t.Cleanup(func() { login(t, "user", stopStack) })
		t.Run("guard", func(t *testing.T) {
			login(t, "user", "cd work; LANG=xx_XX.UTF-8 airlock init claude-code", "The self-test passed")
		})
		t.Run("scope", func(t *testing.T) {
			login(t, "user", "airlock up --detach; "+cgroupOf+"airlock doctor", `user@1000.service/.*airlock-\d+.scope`, bothLanes)
		})
		t.Run("limits", testLimitsInTheNamespaceLane)
		t.Run("drill", func(t *testing.T) { login(t, "user", "airlock drill", `Actions: \d+ allowed, \d+ blocked`) })
	})
	t.Run("demo", func(t *testing.T) {
		login(t, "user", "/mnt/demo -airlock ~/airlock/airlock", "ClickHouse has the record")
	})
}

// The drill has the limits under gVisor.
func testLimitsInTheNamespaceLane(t *testing.T) {
	login(t, "user", `printf 'agent: small\nsandbox: {filesystem: {write: [~/work]}}\nlimits: {memory: 64MiB, processes: 8}\n' > small.yaml
		airlock policy add small.yaml`)
	for limit, script := range map[string]string{
		"memory":    "head -c 200M /dev/zero | sort | wc -c",
		"processes": strings.Repeat("sleep 30 | ", 12) + "cat",
	} {
		out := login(t, "user", "airlock run --agent small --json -- '"+script+"' || true", `"lane":"namespace"`, `"limit":"`+limit+`"`)
		if strings.Contains(out, "polled") {
			t.Errorf("the %s limit was not the kernel's", limit)
		}
	}
}

func TestThePackage(t *testing.T) {
	login(t, "root", "dpkg -i /mnt/airlock_*.deb")
	t.Run("root", func(t *testing.T) {
		t.Cleanup(func() { login(t, "root", stopStack) })
		login(t, "root", "mkdir work; cd work; airlock init claude-code; "+cgroupOf+"airlock doctor", "The self-test passed", `system.slice/airlock-\d+.scope`, bothLanes)
	})
	t.Run("units", testTheUnits)
	t.Run("apparmor", testTheAppArmorProfile)
	t.Run("refusals", testTheHostCheck)
	login(t, "root", "dpkg --purge airlock; test ! -e /opt/airlock")
}

// Debian's kernel does not restrict user namespaces, so this shows that the profile loads, attaches and stops nothing.
// An AppArmor older than 4 is given the profile without the rules that it does not know.
func testTheAppArmorProfile(t *testing.T) {
	login(t, "root", `airlock deploy apparmor > /profile; apparmor_parser --version
		test -e /etc/apparmor.d/abi/4.0 || sed -i 's/4\.0/3.0/; /userns,\|io_uring,\|mqueue,/d' /profile; apparmor_parser -r /profile`)
	t.Cleanup(func() { login(t, "root", "dmesg | grep apparmor= | tail; apparmor_parser -R /profile") })
	login(t, "user", `airlock doctor & until grep airlock /proc/$!/attr/current; do kill -0 $!; sleep 1; done; wait $!`, `airlock \(enforce\)`, bothLanes)
}

func testTheHostCheck(t *testing.T) {
	for _, setting := range []string{"user.max_user_namespaces", "kernel.unprivileged_userns_clone"} {
		t.Run(setting, func(t *testing.T) {
			file := "/proc/sys/" + strings.ReplaceAll(setting, ".", "/")
			was, err := os.ReadFile(file)
			must(t, err)
			must(t, os.WriteFile(file, []byte("0"), 0))
			t.Cleanup(func() { must(t, os.WriteFile(file, was, 0)) })
			login(t, "user", "! airlock setup", "sysctl "+setting)
		})
	}
}

func TestApplyAndUndo(t *testing.T) {
	for _, kind := range []string{"ext4", "xfs", "btrfs"} {
		t.Run(kind, func(t *testing.T) {
			login(t, "root", strings.ReplaceAll(`truncate -s 512M /dev/shm/FS; mkfs.FS -q /dev/shm/FS; mkdir /FS; mount -o loop /dev/shm/FS /FS; cd /FS
				TMPDIR=/FS /mnt/promote.test -test.v -rapid.checks=15 -test.run 'ApplyEqualsADirectRun|TheSameForAnOrdinaryUser$'`, "FS", kind),
				"--- PASS: TestApplyEqualsADirectRun", "--- PASS: TestTheSameForAnOrdinaryUser")
		})
	}
}
