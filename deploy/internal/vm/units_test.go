//go:build vm

package main

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/stack"
)

// testTheUnits follows docs/deploy.md.
func testTheUnits(t *testing.T) {
	login(t, "root", `airlock deploy config /site --nats 127.0.0.1 --redis 127.0.0.1 --clickhouse 127.0.0.1; mkdir /data
		systemd-run --unit valkey /opt/airlock/runtimes/redis/redis-server /site/valkey.conf`)
	startNATS(t)
	startClickHouse(t)
	t.Cleanup(func() {
		login(t, "root", "systemctl stop airlock-producer airlock-worker airlock-monitor; systemctl stop valkey; journalctl -q -o cat -n 60 -u 'airlock-*.service'")
	})
	login(t, "root", `for role in producer worker monitor; do install -D -m 600 /site/$role.yaml /etc/airlock/$role.yaml; done
		useradd --system --create-home --home-dir /srv/airlock airlock; install -d -o airlock -g airlock /srv/airlock/work
		systemctl enable --now airlock-producer airlock-worker airlock-monitor`)
	for _, port := range []string{"9464", "9465", "9466"} {
		awaitReady(t, "http://127.0.0.1:"+port+"/readyz")
	}
	const operator = "export AIRLOCK_CONFIG=/site/airlock.yaml; cd /srv/airlock/work; "
	login(t, "root", operator+"airlock doctor", bothLanes)
	login(t, "root", operator+"airlock run --json -- ls", `"label":"safe"`, `"lane":"namespace"`)
	login(t, "root", operator+`airlock run --json -- 'python3 -c "print(6*7)" > answer' | tee ~/held; test ! -e answer
		airlock approve $(grep -o '"id":"[^"]*' ~/held | head -1 | cut -d'"' -f4); echo $(stat -c %U answer) wrote $(cat answer)`,
		`"lane":"gvisor"`, "airlock wrote 42")
	login(t, "root", operator+`until airlock audit query "SELECT change_status FROM jobs" | grep applied; do test $((++tries)) -lt 30; sleep 2; done`)
	login(t, "root", "systemctl show -p NRestarts --value airlock-producer airlock-worker airlock-monitor | xargs", "(?m)^0 0 0$")
}

func startNATS(t *testing.T) {
	options, err := server.ProcessConfigFile("/site/nats.conf")
	must(t, err)
	nats, err := server.NewServer(options)
	must(t, err)
	nats.Start()
	t.Cleanup(nats.Shutdown)
}

// startClickHouse points the site at the built-in ClickHouse, since the machine has no clickhouse-server.
func startClickHouse(t *testing.T) {
	own := config.Default(t.TempDir())
	library, _ := filepath.Glob("/opt/airlock/runtimes/clickhouse-*/libchdb.so")
	own.Runtimes = config.Runtimes{ClickHouse: strings.Join(library, ""), Redis: "/opt/airlock/runtimes/redis/redis-server"}
	services, err := stack.Start(t.Context(), own, slog.Default())
	must(t, err)
	t.Cleanup(func() { must(t, services.Close()) })
	site, err := config.LoadHome(t.TempDir(), "/site/airlock.yaml")
	must(t, err)
	repoint := strings.NewReplacer(site.ClickHouse.URL, own.ClickHouse.URL, site.ClickHouse.ReaderURL, own.ClickHouse.ReaderURL)
	for _, file := range []string{"/site/airlock.yaml", "/site/monitor.yaml"} {
		text, err := os.ReadFile(file)
		must(t, err)
		must(t, os.WriteFile(file, []byte(repoint.Replace(string(text))), 0o600))
	}
}

func awaitReady(t *testing.T, url string) {
	t.Helper()
	var last string
	for deadline := time.Now().Add(5 * time.Minute); time.Now().Before(deadline); time.Sleep(2 * time.Second) {
		response, err := http.Get(url)
		last = fmt.Sprint(err)
		if err == nil {
			body, _ := io.ReadAll(response.Body)
			_, last = response.Body.Close(), string(body)
			if response.StatusCode == http.StatusOK {
				return
			}
		}
	}
	t.Fatalf("%s: %s", url, last)
}
