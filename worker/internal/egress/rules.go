package egress

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/airlock/airlock/internal/policy"
)

// Words that stand where an HTTP method would.
const (
	methodTCP     = "TCP"
	methodUpgrade = "UPGRADE"
)

// target is a host, in the form of policy.NormalHost, and a port.
type target struct {
	host string
	port int
}

func (t target) String() string { return net.JoinHostPort(t.host, strconv.Itoa(t.port)) }

func (t target) web() bool { return t.port == 80 || t.port == 443 }

func (t target) loopback() bool {
	address, _ := netip.ParseAddr(t.host)
	return t.host == "localhost" || address.IsLoopback()
}

// parseTarget reads host[:port]. With no port and no default it fails.
func parseTarget(authority string, defaultPort int) (target, error) {
	host, port, err := net.SplitHostPort(authority)
	if err != nil {
		host, port, _ = net.SplitHostPort(authority + ":" + strconv.Itoa(defaultPort))
	}
	name, ok := policy.NormalHost(host)
	number, err := strconv.ParseUint(port, 10, 16)
	if !ok || err != nil || number == 0 {
		return target{}, blockedf("not a plain host name or address with a port")
	}
	return target{name, int(number)}, nil
}

// effect is what an approval can open. Its path is escaped and has no query.
type effect struct {
	method string
	target
	path string
}

// request is what the rules need to know of a request or a plain connection.
type request struct {
	target
	// methods are all that the server might take it for. Each must be permitted.
	methods []string
	path    urlPath
	// gitFetch marks the POST by which git reads.
	gitFetch bool
}

type decision struct {
	// asks are what an approval must open first, and why. None means permitted.
	asks []effect
	why  string

	write      bool
	credential *policy.Credential
	price      float64
}

// rules decide, as pure functions, what a job may reach.
type rules struct {
	network policy.Network
	opened  []effect
	mask    func(string) string
}

// specificity says how closely an entry names a target, or is -1 if it does not.
func specificity(h policy.Host, t target) int {
	score := 0
	switch {
	case h.Port != t.port && (h.Port != 0 || !t.web()):
		return -1
	case h.Name == t.host:
		score = 1000
	case internalHost(t.host):
		return -1
	case h.Name == "*" || strings.HasPrefix(h.Name, "*.") && strings.HasSuffix(t.host, h.Name[1:]):
		score = len(h.Name)
	default:
		return -1
	}
	if h.Port != 0 {
		return 2*score + 1
	}
	return 2 * score
}

// entries returns those of each list that name the target most closely, so that
// a wider entry neither voids their paths nor lends methods to their credential.
// An ask entry overrides the allow entries that are no closer than it.
func (r rules) entries(t target) (allow, ask []policy.Host) {
	closerThan := func(best int, hosts []policy.Host) (found []policy.Host) {
		for _, h := range hosts {
			if score := specificity(h, t); score > best {
				found, best = []policy.Host{h}, score
			} else if score == best && len(found) > 0 {
				found = append(found, h)
			}
		}
		return found
	}
	best := -1
	if ask = closerThan(best, r.network.Ask); len(ask) > 0 {
		best = specificity(ask[0], t)
	}
	return closerThan(best, r.network.Allow), ask
}

// reachable refuses a target that not even an approval can open. Where an entry
// gives no port, an approval can open others, as git over SSH needs.
func (r rules) reachable(t target) error {
	if r.network.None() {
		return errNoNetwork
	}
	if slices.ContainsFunc(slices.Concat(r.network.Allow, r.network.Ask), func(h policy.Host) bool {
		return specificity(h, t) >= 0 || h.Port == 0 && !internalHost(t.host) && specificity(h, target{t.host, 443}) >= 0
	}) {
		return nil
	}
	return blockedf("%s is not in the policy's sandbox.network", t)
}

// decide judges a request to a reachable target.
func (r rules) decide(q request) decision {
	allow, ask := r.entries(q.target)
	var d decision
	switch {
	case len(allow) == 0 && len(ask) > 0:
		d.why = "the policy has " + ask[0].String() + " under ask"
	case len(allow) == 0:
		d.why = "the policy opens only ports 80 and 443 of " + q.host
	}
	allow = slices.DeleteFunc(allow, func(h policy.Host) bool { return !q.path.within(h.Paths) })
	if d.why == "" && len(allow) == 0 && q.methods[0] != methodTCP {
		d.why = "the policy does not list this path of " + q.String()
	}
	for _, method := range q.methods {
		read := method == "GET" || method == "HEAD" || method == "POST" && q.gitFetch
		listed := slices.ContainsFunc(allow, func(h policy.Host) bool {
			if method == methodTCP || h.TCP {
				return h.TCP
			}
			return read || slices.Contains(h.Methods, method) || slices.Contains(h.Methods, "*")
		})
		// Whatever needs an approval is presumed to have an effect.
		d.write = d.write || !read || !listed
		if e := (effect{method, q.target, q.path.escaped}); !listed && !r.isOpened(e) {
			d.asks = append(d.asks, e)
			d.why = cmp.Or(d.why, "the policy does not list "+method+" for "+q.String())
		}
	}
	if len(allow) > 0 {
		ask = nil
	}
	for _, h := range slices.Concat(allow, ask) {
		d.credential, d.price = cmp.Or(d.credential, h.Credential), max(d.price, h.Price)
	}
	return d
}

func (r rules) isOpened(e effect) bool {
	return slices.Contains(r.opened, e) || r.mask != nil && slices.Contains(r.opened, effect{e.method, e.target, r.mask(e.path)})
}

// within reports whether the path matches the globs, however the server reads
// an escaped slash. No globs means any path.
func (p urlPath) within(globs []string) bool {
	matches := func(path string) bool {
		return slices.ContainsFunc(globs, func(glob string) bool { return doublestar.MatchUnvalidated(glob, path) })
	}
	return len(globs) == 0 || p.escaped != "" && len(p.escaped) <= maxAskPath && matches(p.split) && matches(p.joined)
}
