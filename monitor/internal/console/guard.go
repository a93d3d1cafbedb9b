package console

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/protocol"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

var headers = map[string]string{
	// With no trusted type allowed, the browser itself refuses innerHTML and its kin.
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"X-Content-Type-Options":       "nosniff",
	"Referrer-Policy":              "same-origin",
	"Cache-Control":                "no-store",
}

// guard refuses what another site could have made a browser send.
func guard(settings config.Console, next http.Handler) (http.Handler, error) {
	listenHost, _, _ := net.SplitHostPort(settings.Listen) // the configuration has checked it
	names := []string{"localhost", strings.ToLower(listenHost)}
	origins := http.NewCrossOriginProtection()
	if settings.PublicURL != "" {
		public, err := url.Parse(strings.ToLower(strings.TrimSuffix(settings.PublicURL, "/")))
		if err == nil {
			err = origins.AddTrustedOrigin(public.String())
		}
		if err != nil {
			return nil, fmt.Errorf("console.public_url must have the form https://airlock.example.com, with no path: %w", err)
		}
		names = append(names, public.Hostname())
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range headers {
			w.Header().Set(name, value)
		}
		switch {
		case !knownHost(r.Host, names):
			respond(w, nil, protocol.Refusal(pb.CodeForbidden,
				"the console does not answer to the name %.100q; if that name is yours, set console.public_url", r.Host))
		case origins.Check(r) != nil:
			respond(w, nil, protocol.Refusal(pb.CodeForbidden, "the request comes from another site; behind a proxy, set console.public_url"))
		default:
			r.Body = http.MaxBytesReader(w, r.Body, maxBody)
			next.ServeHTTP(w, r)
		}
	}), nil
}

// knownHost stops DNS rebinding. That needs a name, so any address may pass,
// and so may any port, which a tunnel or a container changes.
func knownHost(header string, names []string) bool {
	host := strings.ToLower((&url.URL{Host: header}).Hostname())
	_, err := netip.ParseAddr(host)
	return err == nil || host != "" && slices.Contains(names, host)
}
