//go:build vm

package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// These tests install packages and format disks, so they run only in the machine that main boots.
func TestMain(m *testing.M) {
	if boot, _ := os.ReadFile("/proc/cmdline"); !strings.Contains(string(boot), "systemd.wants=tests.service") {
		fmt.Println("run these tests with ./task test:vm")
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// login runs a script as a login does: in a session that systemd knows of, whose cgroup belongs to root.
func login(t *testing.T, user, script string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "runuser", "--login", user, "--command", "set -e; PATH=$PATH:/opt/airlock:~/airlock; "+script)
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	if t.Logf("%s$ %s\n%s", user, script, out); err != nil {
		t.Fatal(err)
	}
	return string(out)
}

func want(t *testing.T, out string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(out) {
			t.Errorf("nothing matches %q", pattern)
		}
	}
}

var unpacked, installed sync.Once

func unpackArchive(t *testing.T) {
	unpacked.Do(func() {
		login(t, "user", "uname -r; mkdir airlock work; tar -xzf /mnt/airlock-*.tar.gz -C airlock --strip-components=1")
	})
}

func installPackage(t *testing.T) {
	installed.Do(func() { login(t, "root", "dpkg -i /mnt/airlock_*.deb") })
}

const (
	bothLanes = `(?s)ok +namespace lane +runs jobs and enforces every limit.*ok +gvisor lane +runs jobs and enforces every limit`
	inScope   = `pid=$(airlock status --json | grep -o '"pid":[0-9]*' | head -1); cat /proc/${pid#*:}/cgroup; `
)

func TestAnOrdinaryUserGetsKernelLimits(t *testing.T) {
	unpackArchive(t)
	want(t, login(t, "user", "airlock doctor"), bothLanes)
	out := login(t, "user", `trap 'airlock down' EXIT; cd work; LANG=xx_XX.UTF-8 airlock run -- ls; `+inScope+`airlock doctor; airlock drill
		printf 'sandbox: {filesystem: {write: [~/work]}}\nlimits: {memory: 64MiB, processes: 8}\n' > ~/small.yaml
		url=$(airlock user add small --policy ~/small.yaml --json | grep -o 'nats://[^"]*' | head -1)
		for script in 'head -c 200M /dev/zero | sort | wc -c' 'sleep 9 | sleep 9 | sleep 9 | sleep 9 | sleep 9 | sleep 9 | sleep 9 | sleep 9 | sleep 9 | sleep 9'; do
			AIRLOCK_URL=$url airlock run --json -- "$script" || true
		done`)
	want(t, out, `user@1000.service/.*airlock-\d+.scope`, bothLanes, `"lane":"namespace".*"limit":"memory"|"limit":"memory".*"lane":"namespace"`, `"limit":"processes"`)
	if strings.Contains(out, "unenforced") {
		t.Error("a limit was not the kernel's")
	}
}

func TestTheDemo(t *testing.T) {
	unpackArchive(t)
	want(t, login(t, "user", "/mnt/demo -airlock ~/airlock/airlock"), "ClickHouse has the record")
}

func TestRootGetsAScope(t *testing.T) {
	installPackage(t)
	want(t, login(t, "root", `trap 'airlock down' EXIT; airlock up --detach; `+inScope+`airlock doctor`), `system.slice/airlock-\d+.scope`, bothLanes)
}

func TestTheUnitsRunAJob(t *testing.T) {
	installPackage(t)
	login(t, "root", `airlock deploy config /site --nats 127.0.0.1 --redis 127.0.0.1 --clickhouse 127.0.0.1; mkdir /data
		systemd-run --unit valkey /opt/airlock/runtimes/redis/redis-server /site/valkey.conf`)
	options, err := server.ProcessConfigFile("/site/nats.conf")
	if err != nil {
		t.Fatal(err)
	}
	nats, err := server.NewServer(options)
	if err != nil {
		t.Fatal(err)
	}
	nats.Start()
	defer nats.Shutdown()
	defer login(t, "root", "systemctl stop airlock-producer airlock-worker airlock-monitor valkey; journalctl -q -o cat -n 40 -u 'airlock-*.service'")
	login(t, "root", `for role in producer worker monitor; do install -D -m 600 /site/$role.yaml /etc/airlock/$role.yaml; done
		useradd --system --create-home --home-dir /srv/airlock airlock; install -d -o airlock /srv/airlock/work
		systemctl enable --now airlock-producer airlock-worker airlock-monitor`)
	for _, port := range []string{"9464", "9465", "9466"} {
		awaitReady(t, "http://127.0.0.1:"+port+"/readyz")
	}
	want(t, login(t, "root", `export AIRLOCK_CONFIG=/site/airlock.yaml; cd /srv/airlock/work; airlock doctor
		airlock run --json -- ls; airlock run --json -- 'python3 -c "print(6*7)"'`),
		bothLanes, `"label":"safe"`, `"lane":"namespace"`, `"lane":"gvisor"`, `"stdout":"42\\n"`)
}

func awaitReady(t *testing.T, url string) {
	t.Helper()
	var last string
	for deadline := time.Now().Add(5 * time.Minute); time.Now().Before(deadline); time.Sleep(2 * time.Second) {
		response, err := http.Get(url)
		if last = fmt.Sprint(err); err == nil {
			body, _ := io.ReadAll(response.Body)
			if _, last = response.Body.Close(), string(body); response.StatusCode == http.StatusOK {
				return
			}
		}
	}
	t.Fatalf("%s: %s", url, last)
}

// Debian's kernel does not restrict user namespaces, so this shows that the profile loads, attaches and stops nothing.
func TestBothLanesRunUnderTheAppArmorProfile(t *testing.T) {
	installPackage(t)
	login(t, "root", `airlock deploy apparmor > /profile
		test -e /etc/apparmor.d/abi/4.0 || sed -i 's/4\.0/3.0/; /userns,\|io_uring,\|mqueue,/d' /profile; apparmor_parser -r /profile`)
	defer login(t, "root", "apparmor_parser -R /profile")
	want(t, login(t, "user", "/opt/airlock/airlock doctor"), bothLanes)
	want(t, login(t, "user", `sleep 20 | /opt/airlock/airlock classify & sleep 5; cat /proc/$!/attr/current`), `airlock \(enforce\)`)
}

func TestApplyAndUndoOnOtherFileSystems(t *testing.T) {
	for _, kind := range []string{"xfs", "btrfs"} {
		want(t, login(t, "root", strings.ReplaceAll(`truncate -s 1G /FS.img; mkfs.FS -q /FS.img; mkdir /FS; mount -o loop /FS.img /FS; chmod 1777 /FS; cd /FS
			TMPDIR=/FS /mnt/promote.test -test.v -rapid.checks=15 -test.run 'ApplyEqualsADirectRun|TheSameForAnOrdinaryUser$'`, "FS", kind)),
			"--- PASS: TestApplyEqualsADirectRun", "--- PASS: TestTheSameForAnOrdinaryUser")
	}
}
