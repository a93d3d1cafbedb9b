package deploy_test

import (
	"fmt"
	"log/slog"
	"net/url"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/serverconf"
)

// The worker's login stands in for a user's, since no role runs here to answer logins.
func TestAUserIsDisconnectedFromEveryServerOfACluster(t *testing.T) {
	dir, cfg := writeSite(t, serverconf.Site{NATS: []string{"n1", "n2", "n3"}, Redis: "r", ClickHouse: "c"})
	worker, err := config.Load(filepath.Join(dir, "worker.yaml"))
	must(t, err)
	var routes []*url.URL
	var servers []*server.Server
	var users []*nats.Conn
	for i := range 3 {
		opts, err := server.ProcessConfigFile(filepath.Join(dir, fmt.Sprintf("nats-%d.conf", i+1)))
		must(t, err)
		opts.Host, opts.Port, opts.JetStream, opts.NoSigs = "127.0.0.1", server.RANDOM_PORT, false, true
		opts.Cluster.Host, opts.Cluster.Port, opts.Routes = "127.0.0.1", server.RANDOM_PORT, routes
		srv, err := server.NewServer(opts)
		must(t, err)
		srv.Start()
		defer srv.Shutdown()
		eventually(t, func() error {
			if srv.Addr() == nil || srv.ClusterAddr() == nil {
				return fmt.Errorf("server %d does not listen", i)
			}
			return nil
		})
		routes = append(routes, &url.URL{Scheme: "nats", User: url.UserPassword("route", opts.Cluster.Password), Host: srv.ClusterAddr().String()})
		nc, err := nats.Connect(srv.ClientURL(), nats.UserInfo(worker.NATS.FrontUser, worker.NATS.FrontPassword), nats.NoReconnect())
		must(t, err)
		defer nc.Close()
		servers, users = append(servers, srv), append(users, nc)
	}
	cfg.NATS.URL = servers[0].ClientURL()
	b, err := bus.Connect(cfg, nil, slog.New(slog.DiscardHandler))
	must(t, err)
	defer b.Close()
	eventually(t, func() error { // until the cluster has formed
		err := b.Disconnect(t.Context(), worker.NATS.FrontUser)
		for i, nc := range users {
			if err == nil && !nc.IsClosed() {
				err = fmt.Errorf("the user is still on server %d", i)
			}
		}
		return err
	})
	if n := b.Front.Stats().Reconnects; n != 0 {
		t.Errorf("another user was disconnected %d times", n)
	}
}
