package e2e_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/airlock/airlock/internal/drill"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/testkit/rig"
	"github.com/airlock/airlock/internal/wirejson"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// consoleScene is what each test of the pages starts with: its own agent, and a reviewer who has logged in.
type consoleScene struct {
	browser
	rig      *rig.Rig
	agent    *rig.Agent
	reviewer *rig.User
}

func (s consoleScene) hold(request *pb.Request) *pb.Result {
	s.Helper()
	return rig.Want(s, s.agent.Send(s, request), pb.StatusAwaitingApproval, pb.ChangeHeld)
}

func (s consoleScene) want(job *pb.Result, status, changes string) *pb.Result {
	s.Helper()
	now, err := s.agent.Show(s.Context(), job.Id)
	rig.Check(s, err)
	return rig.Want(s, now, status, changes)
}

// audited waits until the audit has a job in the state given.
func (s consoleScene) audited(job *pb.Result) {
	s.Helper()
	rig.Eventually(s, "the audit has the job", func() bool {
		return evaluate[bool](s.browser, script(`import("/js/api.js").then((api) => api.get("history/job", { id: %s })).then(([row]) => row?.status === %s && row.change_status === %s)`,
			job.Id, job.Status, job.ChangeStatus))
	})
}

// The tests share a browser, and have a stack to themselves, since a reviewer sees every agent's jobs.
// The second half goes through a TLS proxy, which sends requests to two monitors in turn.
func TestConsolePages(t *testing.T) {
	r := rig.Start(t, "AIRLOCK_BREAKER_TRIPS=100000")
	tab := openBrowser(t, r)
	runScenes(t, r, tab, []consoleTest{
		{"login", consoleLogin}, {"approve and undo", consoleApprove}, {"reject on a phone", consoleReject}, {"batch", consoleBatch},
		{"second approver", consoleSecondApprover}, {"hostile text", consoleHostileText}, {"many files", consoleManyFiles},
		{"whole request", consoleWholeRequest}, {"cautions", consoleCautions}, {"log and overview", consoleLogAndOverview}, {"drill", consoleDrill},
	})

	proxy := startProxy(t, r)
	tab.base = proxy.URL
	tab.do(chromedp.Navigate(tab.base))
	runScenes(t, r, tab, []consoleTest{
		{"net change and one undo", consoleNetChange}, {"batch that fails", consoleBatchFails}, {"contested file", consoleContested},
		{"applies after", consoleAppliesAfter}, {"queue", consoleQueue}, {"undo after an edit", consoleUndoConflict},
		{"two opinions", consoleTwoOpinions}, {"diff on a phone", consolePhoneDiff}, {"running job", consoleRunning},
		{"log filters", consoleLogFilters}, {"seven tabs", consoleSevenTabs}, {"silent monitor", consoleSilence},
		{"search", consoleSearch}, {"rewind", consoleRewind}, {"grants", consoleGrants}, {"administration", consoleAdministration},
		{"alone", consoleAlone}, {"waiting request", consoleWaitingRequest}, {"dropped job", consoleDroppedJob},
	})
	for i := range proxy.served {
		if proxy.served[i].Load() == 0 {
			t.Errorf("monitor %d served nothing", i)
		}
	}

	proxy.stop()
	tab.base = "http://" + r.Config.Console.Listen
	tab.do(chromedp.Navigate(tab.base))
	runScenes(t, r, tab, []consoleTest{{"restart", consoleRestart}})
}

type consoleTest struct {
	name string
	run  func(consoleScene)
}

func runScenes(t *testing.T, r *rig.Rig, tab browser, tests []consoleTest) {
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			s := consoleScene{tab.in(t), r, r.Agent(t, "", rig.Policy{"sandbox.filesystem.protected": []string{"**/d/old"}}), r.Reviewer(t)}
			s.agent.Probe(t)
			s.logIn(s.reviewer)
			test.run(s)
		})
	}
}

func consoleLogin(s consoleScene) {
	s.do(chromedp.Reload())
	s.see(".person", s.reviewer.Name)
	s.rig.Must(s, "user", "revoke", s.reviewer.Name)
	s.see(".login", "was revoked")
	s.tryLogin(s.agent.Name, tokenOf(s, s.agent.User))
	s.see(".login", "is an agent")

	link := strings.TrimPrefix(strings.TrimSpace(s.rig.Must(s, "console").Stdout), s.base+"/")
	s.visit(link)
	s.see(".person", registry.OwnerReviewer)
	s.until(`!location.href.includes("link")`)
	s.click("#logout", "")
	s.see(".login", "")
	s.visit(link)
	s.see(".login", "used already")
}

func consoleApprove(s consoleScene) {
	before := rig.Snapshot(s, s.agent.Workspace)
	job := s.hold(&pb.Request{Command: "rm a.txt; echo fresh > b.txt; echo done", Reason: "Tidy up."})
	s.review(job.Id)
	s.see(".summary h1", "Deletes")
	s.see(".summary", "Tidy up.")
	s.see(".plus", "+fresh")
	s.see("#progress", "2 changes")
	s.press("f\r")
	s.see(".caption", "a.txt")
	s.see(".minus", "")
	s.decide("a", "", "applied")
	s.want(job, pb.StatusCompleted, pb.ChangeApplied)
	if rig.Read(s.agent.Path("b.txt")) != "fresh\n" {
		s.Fatal("the change did not reach the workspace")
	}
	s.see(".calm", "All clear")
	s.click(".toast a", "")
	s.see(".plain", "done")
	s.see(".activity li", "rm a.txt")
	if n := s.count(".stages .track i"); n != 5 {
		s.Errorf("%d stages have a time", n)
	}
	s.decide("u", "", "undone")
	before.Unchanged(s, s.agent.Workspace)
}

func consoleReject(s consoleScene) {
	job := s.hold(&pb.Request{Command: "rm a.txt # " + strings.Repeat("wide", 100)})
	s.do(chromedp.EmulateViewport(375, 740))
	defer s.do(chromedp.EmulateViewport(1280, 800))
	s.visit("#/inbox")
	s.click(".item", s.agent.Name)
	s.see(".minus", "")
	if s.count(".item") > 0 || evaluate[bool](s.browser, `[...document.querySelectorAll("html, .sheet, .top")].some((e) => e.scrollWidth > e.clientWidth)`) {
		s.Error("the page does not fit a phone")
	}
	s.click("#reject", "")
	s.enter("#comment", "keep it")
	s.click("#confirm", "")
	s.see(".toast", "Rejected")
	if told := s.want(job, pb.StatusRejected, pb.ChangeDiscarded).Message; !strings.Contains(told, "keep it") {
		s.Errorf("the agent is told %q", told)
	}
}

func consoleBatch(s consoleScene) {
	write := func(name string) *pb.Result {
		return s.hold(&pb.Request{Command: "echo " + name + " > " + name, Session: "work"})
	}
	first, second := write("one"), write("two")
	s.review(first.Id)
	s.see(".plus", "+one")
	s.see(".plus", "+two")
	unseen := write("three")
	s.see(".notice", "changed since you opened it")
	s.decide("a", "", "2 jobs approved")
	s.want(first, pb.StatusCompleted, pb.ChangeApplied)
	s.want(second, pb.StatusCompleted, pb.ChangeApplied)
	s.want(unseen, pb.StatusAwaitingApproval, pb.ChangeHeld)

	write("four")
	s.review(unseen.Id)
	s.decide("r", "", "2 jobs rejected")
	s.want(unseen, pb.StatusRejected, pb.ChangeDiscarded)
}

func consoleSecondApprover(s consoleScene) {
	job := s.hold(&pb.Request{Command: "rm d/old"})
	s.review(job.Id)
	s.see(".actions", "Two people must approve")
	s.decide("a", "", "second approval")
	s.want(job, pb.StatusAwaitingApproval, pb.ChangeHeld)
	s.click(".item", "1 of 2 approvals")
	s.see(".actions", "You have approved")
	if s.count("#approve") > 0 {
		s.Error("the same person is offered a second approval")
	}

	s.logIn(s.rig.User(s, registry.Auditor))
	s.review(job.Id)
	s.see(".actions", "can only read")
	if s.count(".actions button") > 0 {
		s.Error("an auditor is offered a decision")
	}
	s.logIn(s.rig.Reviewer(s))
	s.review(job.Id)
	s.see(".actions", s.reviewer.Name+" has approved")
	s.decide("a", "", "applied")
	s.want(job, pb.StatusCompleted, pb.ChangeApplied)
}

func consoleHostileText(s consoleScene) {
	const markup = `<img src=x onerror=alert(1)>`
	const raw, shown = markup + "\u202egpj\x1b[2J\u200b", markup + `\u202egpj\x1b[2J\u200b`
	job := s.hold(&pb.Request{Command: "echo '" + raw + "' | tee '" + raw + "\n.exe'", Reason: raw})
	inert := func() {
		s.Helper()
		if s.count("main img") > 0 || evaluate[bool](s.browser, `/[\u202e\x1b\u200b]/.test(document.body.outerHTML)`) {
			s.Errorf("text became markup, or kept a hidden character: %s", evaluate[string](s.browser, "document.body.outerHTML"))
		}
	}
	s.review(job.Id)
	for _, where := range []string{".item", ".command", ".prose", ".plus"} {
		s.see(where, shown)
	}
	s.see(".row", shown+`\n.exe`)
	inert()
	s.press("o")
	s.see(".plain", shown)
	s.see(".activity li", shown)
	inert()
	s.decide("r", raw, shown)
	inert()
}

func consoleWholeRequest(s consoleScene) {
	job := s.hold(&pb.Request{
		Command: "rm ../a.txt #" + strings.Repeat("é", 60_000) + "the end", Cwd: "d", Env: map[string]string{"TARGET": "production"},
		StdinBase64: []byte("piped é"), Files: map[string]string{"/tmp/helper.sh": "echo helper"},
	})
	s.review(job.Id)
	for _, text := range []string{"éthe end", "TARGET=production", "piped é", "/tmp/helper.sh", "echo helper"} {
		s.see(".sent", text)
	}
	s.press("o")
	s.see(".pane:has(.stages) .sent", "TARGET=production")
	s.decide("r", "", "Rejected")
}

// consoleCautions draws jobs in the wire's form, which would take a remote host or gigabytes to bring about.
func consoleCautions(s consoleScene) {
	request := func(path string) []*pb.NetworkRequest {
		return []*pb.NetworkRequest{{Method: "POST", Host: "example.invalid", Port: 443, Path: path}}
	}
	for caution, job := range map[string]*pb.Result{
		"too large to be undone": {NoUndo: new(true), Approval: &pb.Approval{Kind: pb.ApprovalChanges}},
		"repeats those writes":   {Approval: &pb.Approval{Kind: pb.ApprovalNetwork, RepeatsWrites: true, Requests: request("/ship"), Opened: request("/pay")}},
	} {
		job.Status, job.Approval.Required = pb.StatusAwaitingApproval, 1
		wire, err := wirejson.Marshal(job)
		rig.Check(s, err)
		s.visit("#/sandbox")
		evaluate[bool](s.browser, script(`Promise.all([import("/js/review.js"), import("/js/decide.js")]).then(([{ summary, requests }, { actions }]) => {
			const jobs = [JSON.parse(%s)], subject = { jobs, decisions: [] };
			return !document.querySelector("main").replaceChildren(summary(subject), requests(jobs), actions(subject, { role: "reviewer" }, AbortSignal.abort(), () => {}));
		})`, string(wire)))
		s.see(".summary .notice", caution)
		for _, opened := range job.Approval.Opened {
			s.see("tr", opened.Path+"approved earlier")
		}
		s.click("#approve", "")
		s.see("dialog .notice", caution)
		s.click("dialog button", "Back")
	}
}

// holdFiles holds a job that creates n files in each of some directories.
func (s consoleScene) holdFiles(directories, n int) *pb.Result {
	return s.hold(&pb.Request{Command: fmt.Sprintf(
		`for d in $(seq -w %d); do mkdir -p big/$d; (cd big/$d; seq -w %d | xargs touch); done; echo end > big/last`, directories, n)})
}

func consoleManyFiles(s consoleScene) {
	s.review(s.holdFiles(1, 2500).Id)
	s.see("#progress", "2,503 changes")
	s.click(".row", "+2,500")
	s.see(".row", "0001")
	s.press("f" + kb.End + "\r")
	s.see(".row", "2500")
	s.see(".plus", "+end")
	if n := s.count(".row"); n > 100 {
		s.Errorf("%d rows exist at once", n)
	}
	s.enter("#filter", "/1234")
	s.see(".row", "big/1/1234")
	s.press(kb.Escape)
	s.decide("r", "", "Rejected")
}

func consoleLogAndOverview(s consoleScene) {
	s.visit("#/log")
	s.see("#connection", "Live")
	s.agent.Sh(s, "cat a.txt; touch /usr/console-decoy")
	s.see(".activity li:has(.good)", "cat a.txt")
	s.see(".activity .blocked", "BLOCKEDfilesystemwrite/usr/console-decoy")

	auditHas := func(list, text string) {
		s.until(script(`window.found === %[2]s || !import("/js/api.js").then((api) => api.get("history/" + %[1]s, {})).then((rows) => { if (JSON.stringify(rows).includes(%[2]s)) window.found = %[2]s })`, list, text))
	}
	auditHas("activity", "/usr/console-decoy")
	rejected := s.hold(&pb.Request{Command: "rm a.txt"})
	_, err := s.reviewer.Reject(s.Context(), rejected.Id, "")
	rig.Check(s, err)
	auditHas("decided", rejected.Id)
	s.press("3")
	s.see(".brief", "console-decoy")
	s.see(".bars", "blocked")
	s.until(`[...document.querySelectorAll(".bars .badge")].map((e) => e.textContent[0]).join("").match(/^c*h+m*l+$/)`)
	s.see("td", "gvisor")
	s.until(`document.querySelectorAll(".plot:has(i)").length === 4 && Number(document.querySelector("#totals b").textContent) >= 3`)
	s.look("overview")
}

func consoleDrill(s consoleScene) {
	s.visit("#/sandbox")
	s.see(".shell .shell .shell .shell", "Agent code")
	s.click("#drill", "")
	s.see("#tally.good", "2 allowed, 6 blocked")
	s.click("#subprocess", "")
	s.press("d")
	s.see(".aside", "Lifted: subprocess")
	s.see("#tally.good", "")
	s.click("td a", "")
	s.see(".stages", "")
	s.back()
	s.see(".aside", "Lifted: subprocess")
	s.see("#subprocess:not(:checked)", "")
	s.look("sandbox")
	s.until(`/^[3-8] allowed/.test(document.querySelector("#tally").textContent) && ![...document.querySelectorAll("td")].some((e) => e.textContent === "subprocess")`)

	last := s.agent.Sh(s, "echo after the drill")
	s.audited(last)
	s.visit("#/overview")
	s.see(".brief", "after the drill")
	if evaluate[bool](s.browser, script(`document.body.innerText.includes(%s)`, drill.Agent)) {
		s.Error("the overview counts the drill")
	}
}

// BenchmarkConsoleTree reviews a job that created 100,000 files.
func BenchmarkConsoleTree(b *testing.B) {
	r := rig.Start(b)
	s := consoleScene{openBrowser(b, r), r, r.Agent(b, "", nil), r.Reviewer(b)}
	s.logIn(s.reviewer)
	job := s.holdFiles(100, 1000)
	timed := func(unit string, step func()) {
		start := time.Now()
		step()
		b.ReportMetric(float64(time.Since(start).Milliseconds()), unit)
	}
	for b.Loop() {
		timed("ms/first-rows", func() { s.review(job.Id); s.see(".row", "big/") })
		timed("ms/all-rows", func() { s.see("#progress", "100,102 changes") })
		timed("ms/filter", func() { s.enter("#filter", "big"); s.see(".row", "big/001/0001") })
		timed("ms/jump-to-end", func() { s.press(kb.Escape + "f" + kb.End); s.see(".row", "big/last") })
		timed("ms/file-diff", func() { s.press("\r"); s.see(".plus", "+end") })
		b.ReportMetric(float64(s.count(".row")), "rows-in-DOM")
	}
}
