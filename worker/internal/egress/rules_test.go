package egress

import (
	"bytes"
	"io"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestDecide(t *testing.T) {
	r := rules{network: network(`{
		allow: [read.test, "*.wild.test", "port.test:8443", open.asked.test, both.test, 127.0.0.1, "10.0.0.5:81",
			{host: api.test, methods: [post], paths: [/v1/**, "/pkg/*"]}, {host: "db.test:5432", tcp: true}, {host: all.test, methods: ["*"]}],
		ask: [admin.wild.test, "*.asked.test", both.test]}`),
		opened: []effect{{"PUT", target{"read.test", 443}, "/opened"}, {"PUT", target{"unlisted.test", 443}, "/"}}}
	for line, want := range map[string]string{
		"GET read.test /x": "read", "HEAD READ.test.:80 /x": "read", "POST read.test /x": "ask", "OPTIONS read.test /": "ask",
		"UPGRADE read.test /": "ask", "TCP read.test:443 ": "ask", "TCP read.test:22 ": "ask", "GET read.test:8080 /": "ask",
		"PUT read.test /opened": "write", "PUT read.test /opened/x": "ask", "DELETE read.test /opened": "ask", "PUT read.test:80 /opened": "ask",
		"PUT unlisted.test /": "deny", "GET sub.read.test /": "deny", "GET xread.test /": "deny",
		"GET a.b.wild.test /": "read", "GET wild.test /": "deny", "GET xwild.test /": "deny",
		"GET port.test:8443 /": "read", "GET port.test /": "deny",
		"GET admin.wild.test /": "ask", "GET x.asked.test /": "ask", "GET open.asked.test /": "read", "GET both.test /": "ask",
		"GET api.test /v1/a": "read", "POST api.test /v1/a/b": "write", "POST api.test /%76%31/a": "write", "PUT api.test /v1/a": "ask",
		"GET api.test /v2": "ask", "POST api.test /v1x": "ask", "POST api.test /v1%2Fa": "ask", "POST api.test /pkg/a%2Fb": "ask",
		"POST api.test /v1/../admin": "deny", "POST api.test /v1/%2e%2E/admin": "deny", "POST api.test /v1/..;/admin": "deny",
		"POST api.test /v1/..%2fadmin": "deny", "POST api.test /v1/%252e%252e/admin": "deny", `POST api.test /v1/a\..\..\admin`: "deny",
		"GET read.test /deb/././Release": "read", "PUT read.test /./opened": "write", "POST api.test /v1/./../admin": "deny", "GET read.test /a/%2e/b": "deny",
		"GET read.test /@scope%2fname": "read", "GET read.test /compare/a...b/.hidden": "read",
		"TCP db.test:5432 ": "write", "DELETE all.test /": "write", "TCP all.test:443 ": "ask",
		"GET 127.0.0.1:80 /": "read", "GET 127.0.0.1:8123 /": "deny", "GET [::ffff:10.0.0.5]:81 /": "read", "GET localhost:80 /": "deny",
		"GET 2130706433:80 /": "deny", "GET 127.1:80 /": "deny", "GET read.test:0 /": "deny",
	} {
		words := strings.Split(line, " ")
		to, err := parseTarget(words[1], 443)
		q := request{target: to, methods: words[:1]}
		if err == nil && words[2] != "" {
			q.path, err = parsePath(must(url.ParseRequestURI(words[2])))
		}
		got := "read"
		switch d := r.decide(q); {
		case err != nil || r.reachable(to) != nil:
			got = "deny"
		case len(d.asks) > 0:
			got = "ask"
		case d.write:
			got = "write"
		}
		equal(t, line, got, want)
	}
}

func TestCredentialStaysWithItsEntry(t *testing.T) {
	to := target{"git.test", 443}
	r := rules{network: network(`{allow: [git.test, {host: git.test, paths: [/team/**], price: 2, credential: {env: K}}]}`)}
	for _, c := range []struct {
		to   target
		path string
		want bool
	}{{to, "/team/a", true}, {to, "/other/a", false}, {target{"git.test", 8443}, "/team/a", false}} {
		d := r.decide(request{target: c.to, methods: []string{"GET"}, path: urlPath{c.path, c.path, c.path}})
		equal(t, c.to.String()+c.path, []bool{d.credential != nil, d.price == 2}, []bool{c.want, c.want})
	}
}

func TestAddresses(t *testing.T) {
	r := rules{network: network(`{allow: ["*", "10.0.0.5:443", {host: "10.0.0.6:443", paths: [/a]}], ask: ["10.0.0.7:443"]}`)}
	for _, address := range strings.Fields(`127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200
		168.63.129.16 224.0.0.1 255.255.255.255 :: ::1 ::ffff:127.0.0.1 ::127.0.0.1 fe80::1%eth0 fec0::1 fd00:ec2::254 ff02::1
		64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1::1 10.0.0.6 10.0.0.7`) {
		if r.mayDial(target{"name.test", 443}, netip.MustParseAddr(address)) == nil {
			t.Errorf("a name may lead to %s", address)
		}
	}
	for _, address := range strings.Fields("203.0.113.7 172.32.0.1 2001:db8::1 64:ff9b::cb00:7107 10.0.0.5 ::ffff:10.0.0.5") {
		equal(t, address, r.mayDial(target{"name.test", 443}, netip.MustParseAddr(address)), nil)
	}
	if r.mayDial(target{"name.test", 80}, netip.MustParseAddr("10.0.0.5")) == nil {
		t.Error("a listed address is open on another port")
	}
	for _, host := range []string{"169.254.169.254", "localhost", "::1"} {
		if r.reachable(target{host, 80}) == nil {
			t.Errorf("* covers %s", host)
		}
	}
}

func TestScrubAtEveryCut(t *testing.T) {
	const body, want = "s sesecret/1secret%2F1 secret/", "s se****************** secret/"
	for cut := range len(body) {
		source := io.MultiReader(strings.NewReader(body[:cut]), iotest.DataErrReader(strings.NewReader(body[cut:])))
		equal(t, body[:cut], string(must(io.ReadAll(&scrubbedBody{source: source, secrets: newScrubber("secret/1")}))), want)
	}
	if err := iotest.TestReader(&scrubbedBody{source: strings.NewReader(body), secrets: newScrubber("secret/1")}, []byte(want)); err != nil {
		t.Error(err)
	}
}

func TestEnvKeepsOwnLoopbackDirect(t *testing.T) {
	for yaml, want := range map[string]string{
		"none":                      "NO_PROXY=localhost,127.0.0.1,::1,0.0.0.0",
		`{allow: ["127.0.0.1:81"]}`: "NO_PROXY=localhost,::1,0.0.0.0",
	} {
		if env := Env("/ca.pem", network(yaml)); !slices.Contains(env, want) {
			t.Errorf("%s: %q lacks %s", yaml, env, want)
		}
	}
}

func TestBundle(t *testing.T) {
	bundle := must(NewCA().Bundle())
	equal(t, "blocks: its own and the host's root", bytes.Count(bundle, []byte("-----BEGIN")), 2)
	equal(t, "certificates", bytes.Count(bundle, []byte("BEGIN CERTIFICATE")), 2)
}

func TestOnlyTheClosestEntriesCount(t *testing.T) {
	r := rules{network: network(`{allow: [{host: "*.example.test", methods: [DELETE]}, {host: api.example.test, paths: [/v1/**], credential: {env: K}}]}`)}
	for line, passes := range map[string]bool{"GET api /v1/a": true, "GET api /admin": false, "DELETE api /v1/a": false, "DELETE www /a": true} {
		words := strings.Fields(line)
		d := r.decide(request{target: target{words[1] + ".example.test", 443}, methods: words[:1], path: urlPath{words[2], words[2], words[2]}})
		equal(t, line, len(d.asks) == 0, passes)
	}
}
