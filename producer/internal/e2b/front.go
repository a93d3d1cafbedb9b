// Package e2b is the HTTP front: it speaks the protocol of E2B's clients, and
// turns each call into what the agent could have asked for over NATS.
//
// One port serves three things: the API that makes and ends sandboxes, the calls
// on one sandbox (commands and files), and the sandboxes' own ports.
//
// Invariants:
//   - Every call proves a credential, and the registry is read for each.
//   - Jobs and files are reached only through the Go client, under the agent's name,
//     so admission, policy and audit are those of any other request.
//   - A producer remembers nothing of a sandbox: the registry has it, and its processes are jobs.
package e2b

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/net/netutil"

	"github.com/airlock/airlock/internal/node"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/producer/client"
)

const (
	maxConnections = 4096
	// maxMessage bounds every body but a file's and a port's, which limits.disk bounds.
	maxMessage = 1 << 20
	maxHeaders = 64 << 10
	// maxListing bounds what is read of a directory.
	maxListing = 16 << 20
	// bodyPatience is how long a client may pause within a body.
	bodyPatience = time.Minute
)

type front struct {
	*node.Node
	group        *routine.Group
	api, sandbox *http.ServeMux
	ports        *http.Transport
	signers      tokenCache

	mu      sync.Mutex
	clients map[string]*client.Client
	calls   map[string]int         // in progress, by kind and agent
	alarms  map[string]*time.Timer // by sandbox
}

// Start serves the front, if it has an address, until stop is called.
func Start(ctx context.Context, n *node.Node) (stop func(), err error) {
	if n.Config.API.Listen == "" {
		return func() {}, nil
	}
	secure, err := n.Config.ListenTLS()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", n.Config.API.Listen)
	if err != nil {
		return nil, fmt.Errorf("serve the HTTP front: %w; choose another api.listen", err)
	}
	listener = netutil.LimitListener(listener, maxConnections)
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	} else if at, ok := listener.Addr().(*net.TCPAddr); ok && !at.IP.IsLoopback() && !strings.HasPrefix(n.Config.API.PublicURL, "https://") {
		return nil, errors.Join(fmt.Errorf("on %s the HTTP front would take keys in clear text; set listen.host for TLS, "+
			"or name the https address of your proxy in api.public_url", at), listener.Close())
	}
	f := &front{
		Node: n, group: routine.NewGroup(ctx), api: http.NewServeMux(), sandbox: http.NewServeMux(),
		clients: map[string]*client.Client{}, calls: map[string]int{}, alarms: map[string]*time.Timer{},
	}
	f.ports = &http.Transport{
		DialContext: f.dialPort, DisableCompression: true, MaxIdleConnsPerHost: 8, IdleConnTimeout: 30 * time.Second, MaxResponseHeaderBytes: maxHeaders,
	}
	f.routeSandboxes()
	f.routeProcesses()
	f.routeFiles()
	f.api.Handle("/", handler(refuseCall))
	f.sandbox.Handle("/", handler(refuseCall))
	server := &http.Server{
		Handler: handler(f.serve), BaseContext: func(net.Listener) context.Context { return f.group.Context },
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: maxHeaders,
		ErrorLog: slog.NewLogLogger(n.Log.Handler(), slog.LevelDebug),
	}
	f.group.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			n.Log.Error("the HTTP front has stopped", "error", err)
		}
	})
	f.group.Every(sweepEvery, f.sweep)
	f.group.OnStop(func() { _ = server.Close() }) // jobs go on, and their clients can connect again
	return f.stop, nil
}

func (f *front) stop() {
	f.group.Stop()
	f.ports.CloseIdleConnections()
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range f.clients {
		c.Close()
	}
	for _, alarm := range f.alarms {
		alarm.Stop()
	}
}

// serve finds out who calls and what for, and passes the request on.
func (f *front) serve(w http.ResponseWriter, r *http.Request) error {
	if r.ContentLength != 0 {
		r = r.WithContext(r.Context()) // the server looks at the original's body
		body := patientBody{r.Body, http.NewResponseController(w)}
		r.Body = body
		body.wait() // the server reads on where the handler stops
	}
	to, err := targetOf(r)
	if err != nil {
		return err
	}
	c, err := f.identify(r, to)
	if err != nil {
		return f.slowFailures(r, err)
	}
	leave, err := f.enter(r, c.account.Name, to)
	if err != nil {
		return err
	}
	defer leave()
	if c.rules, err = f.Policies.Of(c.account); err != nil {
		return err
	}
	if c.Client, err = f.clientOf(c.account.Name); err != nil {
		return err
	}
	if c.box.ID != "" && to.port == controlPort {
		if c.home, err = c.homeOf(r); err != nil {
			return err
		}
	}
	ctx := context.WithValue(r.Context(), callKey{}, c)
	if c.box.ID == "" {
		f.api.ServeHTTP(w, r.WithContext(ctx))
		return nil
	}
	ctx, end := context.WithCancelCause(ctx)
	var guarding sync.WaitGroup
	defer guarding.Wait()
	defer end(nil)
	guarding.Go(func() { f.guard(ctx, w, c.box.ID, end) })
	r = r.WithContext(ctx)
	if to.port != controlPort {
		return f.proxy(w, r, to.port)
	}
	f.sandbox.ServeHTTP(w, r)
	return nil
}

// clientOf returns a connection that asks in the agent's name. It has the
// producer's own login, since most calls carry a sandbox's token and not the agent's.
func (f *front) clientOf(agent string) (*client.Client, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if c := f.clients[agent]; c != nil {
		return c, nil
	}
	if err := f.group.Context.Err(); err != nil {
		return nil, err
	}
	c, err := client.Connect("nats://"+agent+"@airlock", func(o *nats.Options) error {
		inbox, onError := o.InboxPrefix, o.AsyncErrorCB
		*o = f.Bus.Front.Opts
		o.InboxPrefix, o.AsyncErrorCB = inbox, onError
		return nil
	})
	if err == nil {
		f.clients[agent] = c
	}
	return c, err
}

// patientBody fails once its sender has been silent for long. A deadline for the whole request would end streams and large uploads.
type patientBody struct {
	io.ReadCloser
	control *http.ResponseController
}

func (b patientBody) wait() { _ = b.control.SetReadDeadline(time.Now().Add(bodyPatience)) }

func (b patientBody) Read(p []byte) (int, error) {
	b.wait()
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		_ = b.control.SetReadDeadline(time.Time{})
	}
	return n, err
}
