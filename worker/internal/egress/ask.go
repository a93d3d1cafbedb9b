package egress

import (
	"slices"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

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
