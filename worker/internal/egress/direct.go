package egress

import (
	"hash/fnv"
	"maps"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/airlock/airlock/internal/policy"
)

// Clients that know of no proxy reach a listed host at its own address, on which the guest listens.
// A name gets a stand-in from the sandbox's loopback range. Such a connection is judged as a CONNECT is.

// maxNames bounds the stand-ins of one job, each of which costs the guest a few listeners.
const maxNames = 256

var (
	loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	// portsOfAHost are those of an entry without a port: the web's, and SSH's, which an approval can open.
	portsOfAHost = []int{80, 443, 22}
)

// ports lists those on which a host may be reached, with or without an approval.
func (r rules) ports(host string) (ports []int) {
	for _, h := range slices.Concat(r.network.Allow, r.network.Ask) {
		if h.Port != 0 && specificity(h, target{host, h.Port}) >= 0 {
			ports = append(ports, h.Port)
		} else if specificity(h, target{host, 443}) >= 0 {
			ports = append(ports, portsOfAHost...)
		}
	}
	for _, e := range r.opened {
		if e.host == host {
			ports = append(ports, e.port)
		}
	}
	slices.Sort(ports)
	return slices.DeleteFunc(slices.Compact(ports), func(port int) bool { return r.reachable(target{host, port}) != nil })
}

// listedAddresses maps the addresses that need no look-up to their targets.
func (r rules) listedAddresses() map[netip.AddrPort]target {
	found := map[netip.AddrPort]target{}
	add := func(address netip.Addr, host string) {
		for _, port := range r.ports(host) {
			found[netip.AddrPortFrom(address, uint16(port))] = target{host, port}
		}
	}
	add(loopback4, "localhost")
	add(netip.IPv6Loopback(), "localhost")
	for _, h := range slices.Concat(r.network.Allow, r.network.Ask) {
		if address, err := netip.ParseAddr(h.Name); err == nil && !address.IsUnspecified() {
			add(address, h.Name)
		}
	}
	return found
}

// Addresses lists where the guest is to listen when the job starts.
func (p *Proxy) Addresses() []netip.AddrPort {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.served))
}

// HostAt returns the host that an address in the sandbox stands for, and whether that port of it is served.
func (p *Proxy) HostAt(at netip.AddrPort) (host string, served bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if t, ok := p.served[at]; ok {
		return t.host, true
	}
	if name, ok := p.names[at.Addr()]; ok {
		return name, false
	}
	return at.Addr().String(), false
}

// ServeAt is Serve for a connection that the job made to a host's own address.
func (p *Proxy) ServeAt(conn net.Conn, at netip.AddrPort) {
	host, _ := p.HostAt(at)
	p.serve(conn, func(client *peekConn) {
		// A refusal can only close the connection. Its reason is in the log.
		p.tunnel(target{host, int(at.Port())}.String(), func(error) {}, func() (*peekConn, error) { return client, nil })
	})
}

// Lookup answers a DNS query from the policy alone: no query leaves the worker.
func (p *Proxy) Lookup(query []byte) (reply []byte, open []netip.AddrPort) {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil {
		return nil, nil
	}
	question, err := parser.Question()
	if err != nil {
		return nil, nil
	}
	answer := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: header.ID, Response: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true},
		Questions: []dnsmessage.Question{question},
	}
	standIn, open, err := p.standIn(question.Name.String())
	switch {
	case err != nil:
		answer.RCode = dnsmessage.RCodeNameError
		// AAAA comes with a query for A, and PTR asks for no host.
		if question.Type != dnsmessage.TypeAAAA && question.Type != dnsmessage.TypePTR {
			name := question.Name.String()
			p.begin(kindConnect, name[:len(name)-1]).end(err)
		}
	case question.Type == dnsmessage.TypeA:
		answer.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET},
			Body:   &dnsmessage.AResource{A: standIn.As4()},
		}}
	}
	reply, _ = answer.Pack() // a name that does not pack gets no reply
	return reply, open
}

// standIn returns the address of a listed name, and where to listen for it.
func (p *Proxy) standIn(name string) (netip.Addr, []netip.AddrPort, error) {
	host, ok := policy.NormalHost(name)
	ports := p.rules.ports(host)
	switch {
	case p.rules.network.None():
		return netip.Addr{}, nil, errNoNetwork
	case !ok || len(ports) == 0:
		return netip.Addr{}, nil, blockedf("no DNS for a name that is not in the policy's sandbox.network")
	case host == "localhost":
		return loopback4, nil, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// The address follows from the name, so that it is the same in the job's next command.
	sum := fnv.New32a()
	_, _ = sum.Write([]byte(host))
	n := sum.Sum32()
	address := netip.AddrFrom4([4]byte{127, 128 | byte(n>>16)&63, byte(n >> 8), byte(n)})
	for p.names[address] != "" && p.names[address] != host {
		address = address.Next()
	}
	if p.names[address] == "" && len(p.names) >= maxNames {
		return netip.Addr{}, nil, blockedf("a job can look up at most %d hosts; reach more through $HTTPS_PROXY", maxNames)
	}
	p.names[address] = host
	var open []netip.AddrPort
	for _, port := range ports {
		at := netip.AddrPortFrom(address, uint16(port))
		p.served[at], open = target{host, port}, append(open, at)
	}
	return address, open, nil
}

// sameHost reports whether two hosts are one. A client that dials localhost arrives at 127.0.0.1.
func sameHost(a, b string) bool {
	spellings := []string{"localhost", "127.0.0.1", "::1"}
	return a == b || slices.Contains(spellings, a) && slices.Contains(spellings, b)
}
