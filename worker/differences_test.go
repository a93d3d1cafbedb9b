//go:build linux

package worker

import (
	"testing"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/node"
)

func TestNobodyIsToldToAllowAirlocksOwnPorts(t *testing.T) {
	c := &config.Config{}
	c.NATS.URL, c.Console.Listen, c.API.Listen, c.Metrics.Listen = "nats://127.0.0.1:7001", "127.0.0.1:7002", "127.0.0.1:7003", ":7004"
	w := &worker{Link: &node.Link{Config: c}}
	for port := 7001; port <= 7005; port++ {
		if got := w.ownsPort(port); got != (port != 7005) {
			t.Errorf("port %d is Airlock's own: %v", port, got)
		}
	}
}
