package egress

import (
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/policy"
)

// Address is where the guest listens for the job, inside the sandbox.
const Address = "127.0.0.1:3128"

// Env returns the NAME=value pairs that point a job's tools at the proxy, and
// at the file caPath, which must hold CA.Bundle unless the network is none.
//
// The job's own loopback stays direct. But NO_PROXY cannot tell ports apart in
// most tools, so a loopback host that the policy lists for HTTP goes to the proxy
// on every port, which can say why it refuses one. The job's own servers keep the other spellings.
func Env(caPath string, network policy.Network) []string {
	listed := slices.Concat(network.Allow, network.Ask)
	direct := slices.DeleteFunc([]string{"localhost", "127.0.0.1", "::1", "0.0.0.0"}, func(host string) bool {
		return slices.ContainsFunc(listed, func(h policy.Host) bool { return h.Name == host && !h.TCP })
	})
	var env []string
	set := func(value string, names ...string) {
		for _, name := range names {
			env = append(env, name+"="+value)
		}
	}
	// ALL_PROXY is not socks5h, which Python's httpx refuses to start with.
	set("http://"+Address, "http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
	set(strings.Join(direct, ","), "no_proxy", "NO_PROXY")
	// Unasked, npm posts an audit and both it and pip look for updates. That would hold
	// an install for approval, or give it a finding, after which no cache is kept.
	set("false", "npm_config_audit", "npm_config_update_notifier")
	set("1", "PIP_DISABLE_PIP_VERSION_CHECK")
	if network.None() {
		// No handshake is ever reached, and Node would parse the bundle at each start.
		return env
	}
	set("1", "NODE_USE_ENV_PROXY")
	set(caPath, "SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "REQUESTS_CA_BUNDLE",
		"NODE_EXTRA_CA_CERTS", "npm_config_cafile", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT")
	return env
}
