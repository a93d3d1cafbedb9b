package e2e_test

import (
	"context"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"net/http/httputil"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/server"
)

// secondMonitor starts a monitor beside the stack's own, and returns the address of its console once that serves.
func secondMonitor(t *testing.T, r *rig.Rig, args ...string) (address string, stop func()) {
	t.Helper()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Check(t, err)
	rig.Check(t, free.Close())
	address = free.Addr().String()
	ctx, cancel := context.WithCancel(t.Context())
	monitor := r.Command(ctx, append([]string{"monitor", "--set", "console.listen=" + address, "--set", "metrics.listen=127.0.0.1:0"}, args...)...)
	rig.Check(t, monitor.Start())
	stop = sync.OnceFunc(func() { cancel(); _ = monitor.Wait() })
	t.Cleanup(stop)
	rig.Eventually(t, "the second monitor serves", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return address, stop
}

// consoleProxy ends TLS, and hands requests to two monitors in turn. It speaks HTTP/1.1, so a browser has only six connections.
type consoleProxy struct {
	*httptest.Server
	served [2]atomic.Int64
	stop   func()
}

func startProxy(t *testing.T, r *rig.Rig) *consoleProxy {
	second, stop := secondMonitor(t, r)
	p, monitors := &consoleProxy{stop: stop}, [2]string{r.Config.Console.Listen, second}
	var turn atomic.Int64
	quiet := log.New(io.Discard, "", 0)
	p.Server = httptest.NewUnstartedServer(&httputil.ReverseProxy{ErrorLog: quiet, Rewrite: func(request *httputil.ProxyRequest) {
		i := turn.Add(1) % 2
		p.served[i].Add(1)
		request.Out.URL.Scheme, request.Out.URL.Host = "http", monitors[i]
	}})
	p.Config.ErrorLog = quiet
	p.StartTLS()
	t.Cleanup(func() { p.CloseClientConnections(); p.Close() })
	return p
}

// freezer returns what stops one of the stack's processes until thaw is called.
func (s consoleScene) freezer() (freeze func(name string) (thaw func())) {
	var status server.Status
	s.rig.Must(s, "status", "--json").JSON(s, &status)
	return func(name string) func() {
		pid := status.Processes[slices.IndexFunc(status.Processes, func(p server.Process) bool { return p.Name == name })].PID
		rig.Check(s, syscall.Kill(pid, syscall.SIGSTOP))
		thaw := sync.OnceFunc(func() { rig.Check(s, syscall.Kill(pid, syscall.SIGCONT)) })
		s.Cleanup(thaw)
		return thaw
	}
}

func consoleSilence(s consoleScene) {
	s.visit("#/log")
	s.see("#connection", "Live")
	freeze := s.freezer()
	thawAudit := freeze("clickhouse")
	s.enter("[name=text]", "no-such-action")
	s.see(".trouble", "No answer yet")
	thawMonitor := freeze("airlock")
	s.see("#connection", "Not live")
	thawMonitor()
	if s.count(".empty") > 0 {
		s.Error("the log claims to know that nothing matches")
	}
	s.look("silent")
	thawAudit()
	s.see(".empty", "No action matches")
	s.see("#connection:not(:has(.off))", "Live")
	s.until(`!document.querySelector(".trouble .notice")`)
}

// consoleSevenTabs follows the stream as six other tabs would. A browser's connections and locks are the same for all its tabs.
func consoleSevenTabs(s consoleScene) {
	s.visit("#/sandbox")
	evaluate[bool](s.browser, `import("/js/live.js").then(({ follow }) => {
		window.tabs = Array.from({ length: 6 }, () => new AbortController());
		return !tabs.forEach((tab) => follow(tab.signal, () => (tab.heard = true)));
	})`)
	defer evaluate[bool](s.browser, `!tabs.forEach((tab) => tab.abort())`)
	s.until(`tabs.every((tab) => tab.heard)`)
	s.visit("#/log?text=every+tab")
	s.see(".empty", "No action matches")
	evaluate[bool](s.browser, `!tabs[0].abort() && !(tabs[5].heard = false)`) // it was reading for all
	s.until(`tabs[5].heard`)
	s.agent.Sh(s, "/bin/echo for every tab")
	s.see(".activity li", "for every tab")
}

// consoleRestart takes the stack down under a running job's page, and under a question.
func consoleRestart(s consoleScene) {
	held := s.hold(&pb.Request{Command: "rm a.txt"})
	running := s.start(`echo "run $RANDOM$RANDOM"; sleep 300`)
	s.visit("#/job/" + running.Id)
	s.see(".plain", "run ")
	first := evaluate[string](s.browser, `document.querySelector(".plain").textContent`)

	ctx, closeTab := chromedp.NewContext(s.ctx)
	defer closeTab()
	rig.Check(s, chromedp.Do(ctx, chromedp.Navigate(s.base+"/#/inbox/"+held.Id)))
	inbox := browser{s, ctx, s.base}
	inbox.click("#approve", "")
	inbox.enter("#comment", "worth keeping")
	rig.Check(s, s.rig.Down())
	inbox.click("#confirm", "")
	inbox.see("dialog .notice", "does not answer")
	inbox.see(".sieve .notice", "What you see is from")
	inbox.look("down")
	s.rig.Up(s)
	inbox.until(`!document.querySelector(".sieve .notice")`)
	inbox.click("#confirm", "")
	inbox.see(".toast", "applied")
	inbox.click(".toast a", "")
	inbox.see(".decision", "worth keeping")
	closeTab()

	s.see(".notice", "attempt 2")
	s.until(script(`document.querySelectorAll(".plain").length === 1 && document.querySelector(".plain").textContent !== %s`, first))
	s.see(".attempt", "Attempt 2")
	s.click("#cancel", "")
	s.click("#confirm", "")
	s.see(".summary h1", "Canceled")
}
