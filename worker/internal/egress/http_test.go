package egress

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
)

func bothSchemes(t *testing.T, test func(*testing.T, *CA)) {
	t.Run("http", func(t *testing.T) { test(t, nil) })
	t.Run("https", func(t *testing.T) { test(t, serverCA) })
}

func TestPlainAllowOnlyReads(t *testing.T) {
	bothSchemes(t, func(t *testing.T, ca *CA) {
		m := newMock(t, ca, nil)
		j := newJob(t, m.listed("allow", ""), Config{BeforeWrite: func() error { t.Error("a read counted as a write"); return nil }})
		equal(t, "GET", j.do("GET", m.url+"/a%2fb?q=1", ""), "200 hello")
		equal(t, "HEAD", j.do("HEAD", m.url+"/", "", "Connection: Upgrade", "Upgrade: h2c"), "200 ")
		for _, answer := range []string{
			j.do("POST", m.url+"/post?q=1", "x"),
			j.do("POST", m.url+"/post", "again"),
			j.do("GET", m.url+"/body", "x"),
			j.do("GET", m.url+"/header", "", "X-HTTP-Method-Override: delete"),
			j.do("GET", m.url+"/cgi", "", "X_Method_Override: PUT"),
			j.do("GET", m.url+"/query?a=1;%5Fmethod=patch", ""),
			j.do("GET", m.url+"/socket", "", "Connection: Upgrade", "Upgrade: websocket"),
			j.do("POST", m.url+"/pay/git-upload-pack", "x", "Content-Type: application/x-git-upload-pack-request"),
		} {
			contains(t, answer, "403 Airlock blocked this request to "+m.host+": the policy does not list")
		}
		contains(t, j.do("get", m.url+"/", ""), "403")
		equal(t, "asks", j.asked(), []string{"POST /post", "POST /body", "DELETE /header", "PUT /cgi", "PATCH /query", "UPGRADE /socket", "POST /pay/git-upload-pack"})
		equal(t, "reached the server", m.seen.all(), []string{"GET /a%2fb?q=1", "HEAD /"})
		equal(t, "logged, blocked", []int{len(j.activity.all()), strings.Count(j.blocks(), "\n")}, []int{11, 9})
		for _, a := range j.activity.all() {
			if !a.GetBlocked() && a.GetArgs()[0] == "GET" {
				equal(t, "log", []any{a.GetKind(), a.GetLayer(), a.GetTarget(), a.GetBytesSent() > 0, a.GetBytesReceived() > 5},
					[]any{"request", "network", m.url + "/a%2fb?q=1", true, true})
			}
		}
	})
}

func TestUnlistedHostIsNotLookedUp(t *testing.T) {
	bothSchemes(t, func(t *testing.T, ca *CA) {
		m := newMock(t, ca, nil)
		for yaml, why := range map[string]string{"none": "has no network", "{allow: [other.test]}": "not in the policy"} {
			j := newJob(t, yaml, Config{})
			contains(t, j.do("GET", m.url, ""), map[bool]string{true: "403", false: "Forbidden"}[ca == nil])
			contains(t, j.blocks(), why)
			equal(t, "asks, look-ups, requests", len(j.asked())+len(j.lookups.all())+len(m.seen.all()), 0)
		}
	})
}

func TestApprovalOpensJustWhatWasAsked(t *testing.T) {
	m := newMock(t, serverCA, nil)
	first := newJob(t, m.listed("ask", ""), Config{})
	contains(t, first.do("PUT", m.url+"/a", "!"), "needs approval")
	equal(t, "asks", first.asked(), []string{"PUT /a"})
	equal(t, "look-ups before approval", first.lookups.all(), nil)

	var recorded journal[int]
	second := newJob(t, m.listed("ask", ""), Config{Opened: first.Asks(), BeforeWrite: func() error {
		recorded.add(len(m.seen.all()))
		if len(recorded.all()) == 1 {
			return errors.New("the log is down")
		}
		return nil
	}})
	contains(t, second.do("PUT", m.url+"/a", "!"), "the log is down")
	equal(t, "opened", second.do("PUT", m.url+"/a", "!"), "200 hello!")
	equal(t, "opened again", second.do("PUT", m.url+"/a", "?"), "200 hello?")
	contains(t, second.do("PUT", m.url+"/b", "!"), "403")
	contains(t, second.do("GET", m.url+"/a", ""), "403")
	equal(t, "requests seen at each BeforeWrite", recorded.all(), []int{0, 0})
	equal(t, "asks", second.asked(), []string{"PUT /b", "GET /a"})
}

func TestAsksAreBounded(t *testing.T) {
	m := newMock(t, nil, nil)
	j := newJob(t, m.listed("ask", ""), Config{})
	contains(t, j.do("GET", m.url+"/"+strings.Repeat("a", maxAskPath), ""), "at most")
	for i := range maxAsks + 1 {
		contains(t, j.do("GET", fmt.Sprint(m.url, "/", i), "", "Connection: close"), "403")
	}
	equal(t, "asks", len(j.asked()), maxAsks)
}

func TestNameThatLeadsInside(t *testing.T) {
	m := newMock(t, nil, nil)
	j := newJob(t, fmt.Sprintf("{allow: [%q]}", m.host), Config{})
	contains(t, j.do("GET", m.url, ""), "403 Airlock blocked this request to "+m.host+": mock.test leads to the internal address "+m.address)
	contains(t, j.blocks(), "internal address")
	equal(t, "reached the server", m.seen.all(), nil)
}

func TestRedirectIsJudgedAfresh(t *testing.T) {
	other := newMock(t, nil, nil)
	m := newMock(t, serverCA, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, other.url, http.StatusFound) })
	contains(t, newJob(t, m.listed("allow", ""), Config{}).do("GET", m.url, ""), "403")
	equal(t, "reached the other server", other.seen.all(), nil)
}

func TestUpstreamCertificateIsVerified(t *testing.T) {
	m := newMock(t, NewCA(), nil)
	answer := newJob(t, m.listed("allow", ""), Config{}).do("GET", m.url, "")
	contains(t, answer, "502")
	contains(t, answer, "unknown authority")
	equal(t, "reached the server", m.seen.all(), nil)
}

func TestOtherHostBehindTheSameServer(t *testing.T) {
	m := newMock(t, serverCA, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Host+r.Header.Get("X-Forwarded-Host")+r.Header.Get("X-Original-Url"))
	})
	j := newJob(t, m.listed("allow", ""), Config{})
	contains(t, j.do("GET", m.url, "", "Host: other.test"), "Host header names another host")
	equal(t, "routing headers", j.do("GET", m.url, "", "X-Forwarded-Host: other.test", "X-Original-URL: /admin"), "200 "+m.host)
	equal(t, "requests", len(m.seen.all()), 1)
}

func TestCredential(t *testing.T) {
	const secret = "FAKE/secret+value"
	t.Setenv("MOCK_KEY", secret)
	home := t.TempDir()
	equal(t, "write", os.WriteFile(home+"/key", []byte("\ufeff"+secret+"\r\n"), 0o600), nil)
	var got journal[string]
	echo := func(w http.ResponseWriter, r *http.Request) {
		sent := r.Header.Get("Authorization") + r.Header.Get("X-Key")
		got.add(sent)
		w.Header().Set("X-Echo", sent)
		switch w.Header().Set("Content-Encoding", r.URL.RawQuery); r.URL.RawQuery {
		case "gzip":
			zipped := gzip.NewWriter(w)
			_, _ = io.WriteString(zipped, sent)
			_ = zipped.Close()
		default:
			_, _ = io.WriteString(w, sent)
		}
	}
	m, stars := newMock(t, serverCA, echo), strings.Repeat("*", len(secret))
	for keys, want := range map[string][2]string{
		"{env: MOCK_KEY}":                {"Bearer " + secret, "Bearer " + stars},
		"{file: ~/key, header: X-Key}":   {secret, stars},
		"{env: MOCK_KEY, username: bot}": {"Basic Ym90OkZBS0Uvc2VjcmV0K3ZhbHVl", "Basic " + strings.Repeat("*", 28)},
	} {
		j := newJob(t, m.listed("allow", "credential: "+keys), Config{Home: home})
		equal(t, keys, j.do("GET", m.url, ""), "200 "+want[1])
		equal(t, "sent", got.all()[len(got.all())-1], want[0])
		equal(t, "gzip", j.do("GET", m.url+"?gzip", ""), "200 "+want[1])
		contains(t, j.do("GET", m.url+"?br", ""), "cannot be checked")
		equal(t, "header", must(j.client().Head(m.url)).Header.Get("X-Echo"), want[1])
	}
	contains(t, newJob(t, m.listed("allow", "credential: {env: MOCK_UNSET}"), Config{}).do("GET", m.url, ""), "MOCK_UNSET is empty or not set")

	plain := newMock(t, nil, echo)
	j := newJob(t, fmt.Sprintf("{allow: [{host: %q, credential: &c {env: MOCK_KEY}}, {host: %q, credential: *c}]}", plain.host, plain.address), Config{})
	equal(t, "in clear, by name", j.do("GET", plain.url, ""), "200 ")
	equal(t, "in clear, to loopback", j.do("GET", "http://"+plain.address, "", "Authorization: the job's own"), "200 Bearer "+stars)
}

func TestSpend(t *testing.T) {
	const budget = 100_000
	m := newMock(t, serverCA, func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err == nil && r.URL.Path == "/large" {
			_, _ = w.Write(make([]byte, 10*budget))
		}
	})
	start := func() *job {
		spent := 0.0
		return newJob(t, m.listed("allow", "methods: [POST], price: 40000"), Config{Charge: func(bytes int64, price float64) error {
			if spent += float64(bytes) + price; spent > budget {
				return errors.New("over the spend limit")
			}
			return nil
		}})
	}
	calls := start()
	equal(t, "two calls", calls.do("GET", m.url, "")+calls.do("GET", m.url, ""), "200 200 ")
	contains(t, calls.do("GET", m.url, ""), "403 Airlock blocked this request to "+m.host+": over the spend limit")
	equal(t, "requests", len(m.seen.all()), 2)

	download, upload := start(), start()
	contains(t, download.do("GET", m.url+"/large", ""), "unexpected EOF")
	upload.do("POST", m.url, strings.Repeat("x", 10*budget))
	for _, j := range []*job{download, upload} {
		equal(t, "blocks", j.blocks(), "over the spend limit\n")
		if a := j.activity.all()[0]; a.GetBytesSent()+a.GetBytesReceived() > budget-40000 {
			t.Errorf("more passed than was paid for: %v", a)
		}
	}
}

func TestStreamFlowsUntilClose(t *testing.T) {
	t.Setenv("MOCK_KEY", "FAKE-secret")
	m := newMock(t, serverCA, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(flusher{w}, "data: 1\n")
		<-r.Context().Done()
	})
	j := newJob(t, m.listed("allow", "credential: {env: MOCK_KEY}"), Config{})
	body := bufio.NewReader(must(j.client().Get(m.url)).Body)
	equal(t, "first event", must(body.ReadString('\n')), "data: 1\n")
	j.Close()
	equal(t, "logged when Close returns", len(j.activity.all()), 1)
	if _, err := io.ReadAll(body); err == nil {
		t.Error("a stream that was cut looks whole")
	}
}

func TestUpgrade(t *testing.T) {
	m := newMock(t, serverCA, func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(conn, buffered)
			_ = conn.Close()
		}
	})
	j := newJob(t, m.listed("allow", "methods: [UPGRADE]"), Config{})
	contains(t, j.do("GET", m.url, ""), "switched protocols unasked")
	r := must(http.NewRequest("GET", m.url, nil))
	r.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	socket := must(j.client().Do(r)).Body.(io.ReadWriteCloser)
	must(io.WriteString(socket, "ping\n"))
	equal(t, "echo", must(bufio.NewReader(socket).ReadString('\n')), "ping\n")
}

func BenchmarkNew(b *testing.B) {
	for b.Loop() {
		New(Config{}).Close()
	}
}

func BenchmarkRequest(b *testing.B) {
	m := newMock(b, serverCA, nil)
	for name, client := range map[string]*http.Client{
		"direct":  {Transport: &http.Transport{}},
		"proxied": newJob(b, m.listed("allow", ""), Config{}).client(),
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must(io.Copy(io.Discard, must(client.Get("https://"+m.address)).Body))
			}
		})
	}
}

func TestOpenRequestsAreAnnounced(t *testing.T) {
	m := newMock(t, nil, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(flusher{w}, "data: 1\n")
		<-r.Context().Done()
	})
	j := newJob(t, m.listed("allow", "methods: [POST]"), Config{})
	write := must(j.client().Post(m.url+"/write", "", nil))
	equal(t, "announced by the time that the write is answered", len(j.admitted), 1)
	read := must(j.client().Get(m.url + "/stream"))
	for _, want := range []string{"POST " + m.url + "/write", "GET " + m.url + "/stream"} {
		a := <-j.admitted
		equal(t, "announcement", a.GetArgs()[0]+" "+a.GetTarget(), want)
	}
	equal(t, "ended", len(j.activity.all()), 0)
	j.Close()
	_, _ = write.Body.Close(), read.Body.Close()
	equal(t, "ended after Close", len(j.activity.all()), 2)
}
