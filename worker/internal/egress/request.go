package egress

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/text"
)

// urlPath is a request's path as it is sent, and as servers may read it.
type urlPath struct {
	escaped string
	// Both are unescaped. In split an escaped slash separates; in joined it does not.
	split, joined string
}

var (
	// dotSegment finds . and .. as any server might: escaped once or more,
	// between backslashes, or with a parameter or padding after them.
	dotSegment    = text.Pattern(`(?i)(/|\\|%(25)*(2f|5c))(\.|%(25)*2e){1,2}($|[/\\; ]|%(25)*(2f|5c|3b|20|09|00|3f|23))`)
	sameDirectory = text.Pattern(`/(\./)*\.(/|$)`)
	escapedSlash  = text.Pattern(`(?i)%(2f|5c)`)
	methodShape   = text.Pattern(`^[A-Z][A-Z-]{0,31}$`)
)

// parsePath refuses a path that steps upwards, rather than guess where the
// server would end up. Ordinary clients resolve such steps before they send.
// A plain "." leads nowhere, and apt sends it: that is taken out of u, so that what is judged is what is sent.
func parsePath(u *url.URL) (urlPath, error) {
	if plain := sameDirectory().ReplaceAllString(u.EscapedPath(), "/"); plain != u.EscapedPath() {
		u.RawPath = plain
		u.Path, _ = url.PathUnescape(plain) // EscapedPath is well formed
	}
	p := urlPath{escaped: u.EscapedPath(), split: strings.ReplaceAll(u.Path, `\`, "/")}
	if p.escaped == "" {
		p.escaped, p.split = "/", "/"
	}
	joined, err := url.PathUnescape(escapedSlash().ReplaceAllString(p.escaped, "%25$1"))
	if err != nil || u.Opaque != "" || p.escaped[0] != '/' || dotSegment().MatchString(p.escaped) || strings.Contains(u.Path, "\x00") {
		return urlPath{}, blockedf("the path must start with / and have no . or .. in it")
	}
	p.joined = joined
	return p, nil
}

// methodsOf returns every method that a server might take the request for.
func methodsOf(r *http.Request) ([]string, error) {
	methods := []string{r.Method}
	for name, values := range r.Header {
		switch foldHeader(name) {
		case "x-http-method-override", "x-http-method", "x-method-override":
			methods = append(methods, values...)
		}
	}
	// url.ParseQuery would skip what follows a semicolon, which some servers read.
	for _, pair := range strings.FieldsFunc(r.URL.RawQuery, func(c rune) bool { return c == '&' || c == ';' }) {
		if pair, _ := url.QueryUnescape(pair); strings.HasPrefix(strings.ToLower(pair), "_method=") {
			methods = append(methods, pair[len("_method="):])
		}
	}
	for i, method := range methods {
		if i > 0 {
			methods[i] = strings.ToUpper(strings.TrimSpace(method))
		}
		if !methodShape().MatchString(methods[i]) || methods[i] == methodTCP || methods[i] == http.MethodConnect || i > 8 {
			return nil, blockedf("the request's method, or a method override in it, is not an HTTP method in capitals")
		}
	}
	if r.ContentLength != 0 && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
		methods = append(methods, http.MethodPost)
	}
	if upgradeOf(r) != "" {
		methods = append(methods, methodUpgrade)
	}
	slices.Sort(methods)
	return slices.Compact(methods), nil
}

// foldHeader spells a name as CGI does, to which - and _ are the same.
func foldHeader(name string) string { return strings.ReplaceAll(strings.ToLower(name), "_", "-") }

// upgradeOf returns the protocol that the client wants in place of HTTP. An
// offer of h2c, which some clients always make, is declined by leaving it out.
func upgradeOf(r *http.Request) string {
	if protocol := r.Header.Get("Upgrade"); !strings.EqualFold(protocol, "h2c") {
		return protocol
	}
	return ""
}

// Git's smart HTTP: GET repository/info/refs?service=S, then POST repository/S.
const (
	gitRefs  = "/info/refs"
	gitFetch = "git-upload-pack"
	gitPush  = "git-receive-pack"
)

// gitFollowUp returns the POST that git sends after this request, if it is git's first.
func gitFollowUp(r *http.Request, q request) (effect, bool) {
	repository, ok := strings.CutSuffix(q.path.escaped, gitRefs)
	service := strings.TrimPrefix(r.URL.RawQuery, "service=")
	return effect{http.MethodPost, q.target, repository + "/" + service},
		ok && r.Method == http.MethodGet && (service == gitFetch || service == gitPush)
}

// noteRepository remembers a server that answered as git does. Without that
// proof, any POST could pass as a fetch by ending its path the right way.
func (p *Proxy) noteRepository(r *http.Request, q request, response *http.Response) {
	fetch, ok := gitFollowUp(r, q)
	if ok && strings.HasSuffix(fetch.path, gitFetch) && len(fetch.path) <= maxAskPath && response.StatusCode == http.StatusOK &&
		strings.HasPrefix(response.Header.Get("Content-Type"), "application/x-"+gitFetch+"-advertisement") {
		p.repositories.Put(fetch, true, maxRepositories)
	}
}

func (p *Proxy) isGitFetch(r *http.Request, q request) bool {
	return p.repositories.Get(effect{r.Method, q.target, q.path.escaped}) && r.URL.RawQuery == "" &&
		r.Header.Get("Content-Type") == "application/x-"+gitFetch+"-request"
}

// judge returns the decision on a request that may leave, or the refusal.
func (p *Proxy) judge(r *http.Request, t target) (q request, d decision, err error) {
	q.target = t
	if err = p.rules.reachable(t); err != nil {
		return q, d, err
	}
	if q.path, err = parsePath(r.URL); err != nil {
		return q, d, err
	}
	if q.methods, err = methodsOf(r); err != nil {
		return q, d, err
	}
	q.gitFetch = p.isGitFetch(r, q)
	if d = p.decide(q); len(d.asks) == 0 {
		return q, d, nil
	}
	// Git stops at its first refusal. Ask for its next request too, so that one approval is enough.
	var following []effect
	if next, ok := gitFollowUp(r, q); ok {
		following = append(following, next)
	}
	if p.approved(q, following...) {
		return q, d, nil
	}
	return q, d, p.ask(d.why, append(d.asks, following...)...)
}
