// Package egress is the only way from a sandbox to the network: a proxy for one
// job that applies its policy, adds credentials, meters spend and logs each attempt.
//
// It speaks HTTP proxy (CONNECT included) and SOCKS5 on the same connection, and
// also takes connections that a job made to a listed host's own address.
// Unless plain TCP is permitted, a tunnel is opened and looked into, TLS too, so
// that each request in it is judged by method and path.
//
// Invariants:
//   - Nothing is looked up or dialled before the request is permitted.
//   - The address that is dialled is checked, not an earlier answer for its name.
//     Only the operator's upstream proxy looks a name up again.
//   - What is sent is built from what was checked. No redirect is followed.
//   - BeforeWrite has returned nil before a write leaves.
//   - A credential travels over verified TLS, or to a listed loopback address.
//   - Config's functions, but for Ask, are called one at a time, and never after Close returns.
package egress

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/airlock/airlock/internal/memo"
	"github.com/airlock/airlock/internal/policy"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// These bound what one job can make the worker hold.
const (
	maxConnections  = 256
	maxHeaderBytes  = 64 << 10
	maxAsks         = 100
	maxRepositories = 1024
	maxAskPath      = 1024
	maxLoggedText   = 2048
)

// Config is what a Proxy needs. Any of the functions may be nil.
type Config struct {
	// Agent is the job's, for the command that a refusal names.
	Agent string
	// Network is the policy's. For a dry run pass the zero value, which blocks and logs everything.
	Network policy.Network
	// Opened are the requests that approvals have opened.
	Opened []*pb.NetworkRequest
	// Mask, if not nil, hides the secrets in a path as they are hidden in Opened.
	Mask func(string) string
	// CA signs the certificates that the job sees. HTTPS needs it.
	CA *CA
	// Upstream picks the operator's proxy for what has been permitted.
	Upstream Upstream
	// Home is what ~ stands for in a credential's file.
	Home string
	// Activity gets each attempt when it ends, without job and agent, and a
	// KindAdmit before a write leaves or once a read has lasted a while. The
	// target is the job's own text, and may hold secrets that the job knows.
	Activity func(*pb.Activity)
	// BeforeWrite is called before the first remote write leaves, and not again
	// once it has succeeded. An error blocks the write.
	BeforeWrite func() error
	// Ask may have requests that need approval opened while they wait, and reports whether it has. It
	// can take long, and is called for one request at a time, beside the other functions.
	Ask func(context.Context, []*pb.NetworkRequest) bool
	// Charge gets each request's price before it leaves, and bytes before they
	// are passed on, in either direction. An error blocks them.
	Charge func(bytes int64, price float64) error
}

// Proxy serves one job.
type Proxy struct {
	config Config
	rules  rules
	// resolver is nil for the host's.
	resolver *net.Resolver
	// patience is how long a tunnel may stay silent before it counts as plain
	// TCP, in which the server may be the one to speak first.
	patience time.Duration
	// longRead is how long a read may last before it is announced.
	longRead time.Duration

	transport func() *http.Transport
	// repositories have answered as git servers, so a fetch from them is a read.
	repositories memo.Map[effect, bool]

	ctx     context.Context
	cancel  context.CancelFunc
	serving sync.WaitGroup

	// calls orders the calls of Config's functions. It is never held with mu.
	calls       sync.Mutex
	wrote, done bool

	// asking is held while a request waits for Config.Ask. It is taken before mu.
	asking sync.Mutex

	mu          sync.Mutex
	connections int
	// asks were refused for want of an approval, and opened got one while they waited.
	asks, opened []effect
	// served are the addresses in the sandbox that lead here, and names the hosts of the stand-ins among them.
	served map[netip.AddrPort]target
	names  map[netip.Addr]string
}

// New makes a proxy. It starts nothing and makes no system call.
func New(config Config) *Proxy {
	p := &Proxy{config: config, rules: rules{network: config.Network, mask: config.Mask}, patience: 5 * time.Second, longRead: time.Second}
	for _, e := range config.Opened {
		p.rules.opened = append(p.rules.opened, effect{e.GetMethod(), target{e.GetHost(), int(e.GetPort())}, e.GetPath()})
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.transport = sync.OnceValue(p.newTransport)
	p.served, p.names = p.rules.listedAddresses(), map[netip.Addr]string{}
	return p
}

// Serve handles one connection from the job until it ends or the proxy is
// closed, and closes it. The connection must support deadlines.
func (p *Proxy) Serve(conn net.Conn) {
	p.serve(conn, func(client *peekConn) {
		switch first, err := client.reader.Peek(1); {
		case err != nil:
		case first[0] == socksVersion:
			p.serveSOCKS(client)
		default:
			p.serveHTTP(client, nil)
		}
	})
}

func (p *Proxy) serve(conn net.Conn, handle func(*peekConn)) {
	defer func() { _ = conn.Close() }()
	if !p.enter() {
		return
	}
	defer p.leave()
	// Closing a multiplexed stream need not wake its reader; a deadline does.
	defer context.AfterFunc(p.ctx, func() {
		interrupt(conn)
		_ = conn.Close()
	})()
	handle(&peekConn{Conn: conn, reader: bufio.NewReader(conn), ctx: p.ctx})
}

func (p *Proxy) enter() bool {
	p.mu.Lock()
	open, full := p.ctx.Err() == nil, p.connections >= maxConnections
	if open && !full {
		p.connections++
		p.serving.Add(1)
	}
	p.mu.Unlock()
	if open && full {
		p.begin(kindConnect, "proxy").end(blockedf("the job has %d connections open already", maxConnections))
	}
	return open && !full
}

func (p *Proxy) leave() {
	p.mu.Lock()
	p.connections--
	p.mu.Unlock()
	p.serving.Done()
}

// Close ends every connection and waits until each is logged.
func (p *Proxy) Close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.serving.Wait()
	p.calls.Lock()
	p.done = true
	p.calls.Unlock()
}

// Asks returns the blocked requests that an approval could open, each once, in
// the order tried. The list is complete after Close. To run the job again, pass
// them as Opened together with the earlier ones.
func (p *Proxy) Asks() []*pb.NetworkRequest {
	p.mu.Lock()
	defer p.mu.Unlock()
	return requestsOf(p.asks)
}

// ask notes effects for approval and returns the refusal that the job gets meanwhile.
func (p *Proxy) ask(why string, effects ...effect) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range effects {
		if slices.Contains(p.asks, e) {
			continue
		}
		if len(p.asks) >= maxAsks || len(e.path) > maxAskPath {
			return blockedf("%s; a job can ask for at most %d requests, with paths of up to %d bytes", why, maxAsks, maxAskPath)
		}
		p.asks = append(p.asks, e)
	}
	return blockedf("%s; it needs approval", why)
}

// blocked is a refusal by Airlock, as opposed to a failure of the network.
type blocked struct{ why string }

func (b *blocked) Error() string { return b.why }

func blockedf(format string, args ...any) error { return &blocked{fmt.Sprintf(format, args...)} }

var errNoNetwork = blockedf("the job has no network")

// decide judges a request to a reachable target, with all that has been opened by now.
func (p *Proxy) decide(q request) decision {
	r := p.rules
	p.mu.Lock()
	r.opened = slices.Concat(r.opened, p.opened)
	p.mu.Unlock()
	return r.decide(q)
}

// approved lets a request that needs approval wait for it, together with the effects that will follow it.
// It reports whether the request may now leave.
func (p *Proxy) approved(q request, following ...effect) bool {
	if p.config.Ask == nil {
		return false
	}
	p.asking.Lock()
	defer p.asking.Unlock()
	asks := p.decide(q).asks
	if len(asks) == 0 {
		return true // it was opened for a request like it
	}
	asks = append(asks, following...)
	p.mu.Lock()
	// A request that was refused before stays so: the job is to be held for it, and would send it twice.
	fits := len(p.opened)+len(p.asks)+len(asks) <= maxAsks &&
		!slices.ContainsFunc(asks, func(e effect) bool { return len(e.path) > maxAskPath || slices.Contains(p.asks, e) })
	p.mu.Unlock()
	if !fits || p.ctx.Err() != nil || !p.config.Ask(p.ctx, requestsOf(asks)) {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.opened = append(p.opened, asks...)
	return true
}

func requestsOf(effects []effect) (requests []*pb.NetworkRequest) {
	for _, e := range effects {
		requests = append(requests, &pb.NetworkRequest{Method: e.method, Host: e.host, Port: int32(e.port), Path: e.path})
	}
	return requests
}
