//go:build linux

package main

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
)

// latch is a web server in the lab that answers only once it is opened. It
// keeps a job running for exactly as long as a test needs.
type latch struct {
	url           string
	reads, writes atomic.Int32
	open          func()
}

// latch lets the agent reach a new latch.
func (s *site) latch(t *testing.T) *latch {
	t.Helper()
	opened := make(chan struct{})
	l := &latch{open: sync.OnceFunc(func() { close(opened) })}
	listener, err := net.Listen("tcp", s.Address()+":0")
	rig.Check(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			l.reads.Add(1)
		} else {
			l.writes.Add(1)
		}
		<-opened
	})}}
	server.Start()
	t.Cleanup(func() { l.open(); server.Close() })
	l.url = server.URL
	network := fmt.Sprintf(", network: {allow: [{host: %q, methods: [GET, POST]}]}", listener.Addr())
	rig.Check(t, s.SetPolicy(s.ctx, s.agent, namespaceLane+network, autoApproved))
	return l
}

func (l *latch) read() string  { return "curl -fsS " + l.url }
func (l *latch) write() string { return "curl -fsS -d x " + l.url }

func (l *latch) reached(t *testing.T, requests int32) {
	t.Helper()
	rig.Eventually(t, "the job reaches the server", func() bool { return l.reads.Load()+l.writes.Load() >= requests })
}
