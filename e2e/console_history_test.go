package e2e_test

import (
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func consoleLogFilters(s consoleScene) {
	s.agent.SetPolicy(s, rig.Policy{"rules": []any{map[string]any{"match": "terraform destroy", "deny": true}}})
	s.visit("#/log?text=" + s.agent.Name + "+/bin/echo+parallel")
	s.see("#connection", "Live")
	s.agent.Sh(s, "touch /usr/early-decoy")
	s.agent.Sh(s, "for i in $(seq 30); do /bin/echo parallel $i & done; wait")
	const echoes = `[...document.querySelectorAll(".what code")].filter((e) => e.textContent.startsWith("/bin/echo")).length === 30`
	s.until(echoes)
	rig.Want(s, s.agent.Sh(s, "terraform destroy"), pb.StatusDenied, pb.ChangeNone)
	s.audited(s.agent.Sh(s, "for i in $(seq 250); do /bin/true $i; done"))
	s.enter("[name=text]", s.agent.Name+" parallel")
	s.until(echoes) // now from the audit too, and still once each

	s.visit("#/log?text=" + s.agent.Name)
	s.click(".choice button", "blocked")
	s.see(".blocked", "/usr/early-decoy")
	s.see(".blocked", "BLOCKEDpolicyjobterraform destroy")
	s.look("log")
	s.until(`window.notRun || !import("/js/api.js").then((api) => api.get("charts/30d", { zone: "Asia/Kathmandu" })).then(({ total: [t], series, edges }) => {
		window.notRun = t.not_run > 0 && t.jobs === t.not_run + t.gvisor + t.namespace && series.every((row) => edges.includes(row.edge) && row.edge % 86400 === 65700);
	})`)
	// New rows leave the focus where it is.
	evaluate[bool](s.browser, `window.row = document.querySelector(".blocked a"); !row.focus()`)
	s.agent.Sh(s, "terraform destroy -again")
	s.see(".blocked", "-again")
	s.until(`document.activeElement === row && !row.click()`)
	s.see(".stages", "")
	s.back()
	s.see(`[aria-pressed="true"]`, "blocked")
	s.see(".blocked", "/usr/early-decoy")
}

func consoleSearch(s consoleScene) {
	s.agent.SetPolicy(s, rig.Policy{"approvals.medium": "auto"})
	const odd = `it's 100% \n "odd"`
	wanted := s.agent.Send(s, &pb.Request{Command: "echo needle > d/haystack", Session: "early", Reason: odd})
	var last *pb.Result
	for range 55 {
		last = s.agent.Sh(s, "true")
	}
	s.audited(last)
	s.visit("#/jobs?agent=" + s.agent.Name)
	s.see(".pager", "Older")
	evaluate[bool](s.browser, `new Promise((scrolled) => { const page = document.querySelector("main"); page.onscroll = () => scrolled(true); page.scrollTop = 700 })`)
	s.click(".jobs li:nth-child(30) a", "")
	s.see(".stages", "")
	s.back()
	s.until(`document.querySelector("main").scrollTop === 700`)
	s.click(".pager a", "Older")
	s.see(".jobs li", "needle")
	s.look("jobs")
	for _, search := range [][2]string{{"text", "NEEDLE"}, {"text", odd}, {"text", wanted.Id[:20]}, {"path", "d/haystack"}, {"session", "early"}} {
		s.visit("#/jobs?agent=" + s.agent.Name)
		s.see(".pager", "Older")
		s.enter("[name="+search[0]+"]", search[1])
		s.see(".jobs li:only-child", "needle")
	}
	s.click(".jobs a", "needle")
	s.see(".stages", "")
	s.back()
	s.see(".jobs li:only-child", "needle")
	s.visit("#/jobs?status=applied&agent=" + s.agent.Name)
	s.see(".jobs li:only-child", "needle")
	s.enter("[name=until]", time.Now().AddDate(0, 0, -2).Format("2006-01-02T15:04"))
	s.see(".empty", "No job matches")
}

func consoleRewind(s consoleScene) {
	s.agent.SetPolicy(s, rig.Policy{"approvals.medium": "auto"})
	send := func(turn, command string) *pb.Result {
		return s.agent.Send(s, &pb.Request{Command: command, Session: "ada@work:1", Turn: turn})
	}
	kept := send("first", "echo kept > kept")
	before := rig.Snapshot(s, s.agent.Workspace)
	send("second", "echo 1 >> a.txt")
	s.audited(send("second", "echo 2 > made"))
	s.visit("#/job/" + kept.Id)
	s.click(".summary a", "ada@work:1")
	s.see(".turn", "second")
	s.look("session")
	const button = ".timeline li:nth-child(3) .rewind"
	s.click(button, "")
	s.see("dialog", "Undoes 2 jobs")
	s.see("dialog li", "made")
	s.look("rewind")
	send("third", "echo 3 > unseen")
	s.click("#confirm", "")
	s.see("dialog .notice.bad", "")
	if rig.Read(s.agent.Path("unseen")) != "3\n" {
		s.Fatal("the rewind took a job that was not shown")
	}
	s.closeDialog()
	s.see(".turn", "third")
	s.click(".timeline li:nth-child(5) .rewind", "")
	s.see("dialog", "Undoes 3 jobs")
	s.click("#confirm", "")
	s.see(".timeline", "undone")
	before.Unchanged(s, s.agent.Workspace)
}

func consoleGrants(s consoleScene) {
	s.review(s.hold(&pb.Request{Command: "rm a.txt"}).Id)
	s.press("a")
	s.enter("#remember", "always")
	s.look("remember")
	s.click("#confirm", "")
	s.see(".toast", "applied")
	s.visit("#/admin/grants?text=" + s.agent.Name)
	s.see("tr", "always"+s.reviewer.Name)
	s.look("grants")
	s.click("td button", "Revoke")
	s.click("#confirm", "")
	s.see(".empty", "No approval is remembered")
	s.visit("#/admin/events?text=grant")
	s.see("tr", s.reviewer.Name+"grant revoke")
}

func consoleAdministration(s consoleScene) {
	s.agent.SetPolicy(s, rig.Policy{"approvals.high": "auto"})
	loose := s.agent.Sh(s, "rm a.txt")
	s.agent.SetPolicy(s, nil)
	s.tryLogin(s.reviewer.Name, "a guess")
	s.see(".login", "wrong")
	s.logIn(s.reviewer)
	s.visit("#/admin")
	s.see("tr", "login failed"+s.reviewer.Name)
	s.look("events")
	s.click(".choice button", "users")
	s.see("tr", s.agent.Name+"agentactive")
	// A refresh leaves a wide table scrolled as it was.
	s.onPhone(func() {
		s.until(`(document.querySelector(".scroll").scrollLeft = 20) && document.querySelector(".scroll").scrollLeft === 20`)
		s.see("tr", s.rig.Reviewer(s).Name)
		s.until(`document.querySelector(".scroll").scrollLeft === 20`)
	})
	s.look("users")
	s.click(".choice button", "policies")
	s.click(`td a[href^="#/policy/"]`, s.agent.Name)
	s.see(".card", "In force")

	s.visit("#/job/" + loose.Id)
	s.click(`a[href^="#/policy/"]`, "")
	s.see(".card:has(> .text)", `"high": "auto"`)
	s.see(".card", "An earlier version")
	s.see(".version .minus", `"high": "auto"`)
	s.see(".version .plus", `"high": "auto"`)
	s.look("policy")
	s.visit("#/policy/nobody")
	s.see(".notice", "no agent nobody")
}

func consoleDroppedJob(s consoleScene) {
	job := s.hold(&pb.Request{Command: "rm a.txt; touch /usr/old-decoy", Reason: "Long ago."})
	s.review(job.Id)
	s.decide("a", "I remember", "applied")
	s.audited(s.want(job, pb.StatusCompleted, pb.ChangeApplied))
	s.rig.Must(s, "jobs") // it waits for the audit: the other monitor may still be writing the job's earlier events
	events, err := s.rig.Node().Bus.CoreJS.Stream(s.Context(), joblog.Stream)
	rig.Check(s, err)
	rig.Check(s, events.Purge(s.Context(), jetstream.WithPurgeSubject("airlock.events.*."+job.Id)))

	s.visit("#/job/" + strings.ToLower(job.Id))
	s.see(".notice", "what the audit keeps")
	s.see(".summary", "Long ago.")
	s.see(".decision", "I remember")
	s.see(".findings", "a.txt")
	s.see(".row", "a.txt")
	s.see(".activity .blocked", "/usr/old-decoy")
	if s.count("#undo, .trouble .notice") > 0 {
		s.Errorf("the page offers or tries what it cannot do: %s", s.texts("#undo, .trouble"))
	}
	s.look("dropped")
	s.visit("#/job/" + job.Id[:20])
	s.see(".notice", "There is no job")
}
