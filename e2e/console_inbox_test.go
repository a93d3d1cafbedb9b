package e2e_test

import (
	"fmt"
	"os"
	"strings"

	"github.com/chromedp/chromedp"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// chain holds scripts in one session.
func (s consoleScene) chain(scripts ...string) (jobs []*pb.Result) {
	s.Helper()
	for _, script := range scripts {
		jobs = append(jobs, s.hold(&pb.Request{Command: script, Session: "work"}))
	}
	return jobs
}

func (s consoleScene) texts(selector string) string {
	s.Helper()
	return evaluate[string](s.browser, script(matching+`.map((e) => e.textContent).join(" | ")`, selector, ""))
}

func (s consoleScene) editOnHost(name string) {
	s.Helper()
	rig.Check(s, os.WriteFile(s.agent.Path(name), []byte("a person's edit\n"), 0o644))
}

func consoleNetChange(s consoleScene) {
	jobs := s.chain("echo 1 >> a.txt", "echo 2 >> a.txt; echo new > draft", "echo 3 >> a.txt; mv draft final",
		"git add -A; git -c user.name=n -c user.email=n@example.invalid commit -qm work")
	before := rig.Read(s.agent.Path("a.txt"))
	s.review(jobs[2].Id)
	s.see("#progress", "changes")
	if rows := s.texts(".row code"); rows != "a.txt | final | .git/" {
		s.Errorf("the tree is %s", rows)
	}
	s.see(".heading:first-child", "a.txt")
	s.look("batch")
	s.decide("a", "", "4 jobs approved and applied")
	s.click(".item", "Batch of 4 jobs")
	s.see("#undo", "Undo 4 jobs")
	s.press("u")
	s.see("dialog", "Removes")
	s.look("undo")
	s.press("\r")
	s.see(".toast", "4 jobs undone")
	if rig.Read(s.agent.Path("a.txt")) != before {
		s.Error("the batch was not undone")
	}
}

func consoleBatchFails(s consoleScene) {
	jobs := s.chain("echo 1 > one", "echo 2 >> one", "echo 3 >> a.txt", "echo 4 > four")
	s.editOnHost("a.txt")
	s.review(jobs[0].Id)
	s.see(".summary h1", "Modifies 1 file; creates 2 files")
	s.fail("a", "", "did not work")
	if got := s.texts(".outcomes .badge"); !strings.HasPrefix(got, "awaiting approval | awaiting approval | conflict | ") || s.count(".outcomes li") != 4 {
		s.Errorf("the outcomes are %s", got)
	}
	s.see(".outcomes li:first-child", "It still waits")
	s.see(".outcomes li:last-child", "built on")
	s.look("failed")
	s.closeDialog()
	s.see("#approve", "2 jobs")
	s.decide("a", "", "2 jobs approved and applied")
}

func consoleContested(s consoleScene) {
	first := s.hold(&pb.Request{Command: "echo first >> a.txt"})
	s.hold(&pb.Request{Command: "echo the second >> a.txt"})
	s.review(first.Id)
	s.see(".summary .notice", "Two of these jobs change a.txt")
	s.decide("r", "", "2 jobs rejected")
}

func consoleAppliesAfter(s consoleScene) {
	jobs := s.chain("rm a.txt", "echo 1 > one", "echo 2 > two")
	s.review(jobs[1].Id)
	s.see(".actions", "Applies after")
	s.press("a")
	s.see("dialog", "Nothing is applied yet")
	s.closeDialog()
	s.decide("a", "", "not applied yet")
	s.see(".summary", jobs[0].Id)
	s.press("r")
	s.see("dialog", "The files stay as they are")
	s.closeDialog()
	s.decide("a", "", "applied")
	rig.Eventually(s, "the edits follow", func() bool { return rig.Read(s.agent.Path("two")) == "2\n" })
}

func consoleQueue(s consoleScene) {
	var jobs []*pb.Result
	for i := range 7 {
		jobs = append(jobs, s.hold(&pb.Request{Command: fmt.Sprintf("echo %d > file-%[1]d", i), Session: fmt.Sprint("s", i), Reason: fmt.Sprint("reason ", i)}))
	}
	critical := s.hold(&pb.Request{Command: "rm d/old", Reason: "It looks unused."})
	s.visit("#/inbox?text=" + s.agent.Name)
	s.see(".item", "reason 6")
	s.click(".choice button", "worst")
	s.see(".item:first-of-type", "It looks unused.")
	s.press("k")
	s.see(".summary", critical.Id)
	s.look("inbox")
	s.click(".choice button", "oldest")
	s.enter("[name=text]", s.agent.Name+" file-")
	s.until(`document.querySelectorAll(".item").length === 7`)

	s.click(".item", "file-5")
	s.reload()
	s.see(".summary", jobs[5].Id)
	s.press("o")
	s.see(".stages", "")
	s.back()
	s.see(".item[aria-current]", "file-5")
	s.until(`document.querySelector("[aria-current].item").getBoundingClientRect().bottom <= innerHeight`)
	for _, i := range []int{5, 6, 4} {
		s.see(".summary", jobs[i].Id)
		s.press("a")
		s.see("dialog", s.agent.Name+jobs[i].Command)
		s.press("\r")
	}
	s.see(".summary", jobs[3].Id)
	for _, job := range append(jobs[:4], critical) {
		_, err := s.reviewer.Reject(s.Context(), job.Id, "")
		rig.Check(s, err)
	}
	s.see(".notice", "changed since you opened it")
}

func consoleUndoConflict(s consoleScene) {
	job := s.hold(&pb.Request{Command: "rm a.txt"})
	original := rig.Read(s.agent.Path("a.txt"))
	s.visit("#/job/" + job.Id)
	s.see("#approve", "")
	s.decide("a", "", "applied")
	s.editOnHost("a.txt")
	s.see("#undo", "")
	s.press("u")
	s.see("dialog", "Brings back")
	s.press("\r")
	s.see("dialog", "Undo: that did not work")
	s.closeDialog()
	s.see(".summary h1", "a.txt")
	s.press("u")
	s.click("#force", "")
	s.click("#confirm", "")
	s.see(".toast", "undone")
	if rig.Read(s.agent.Path("a.txt")) != original {
		s.Error("the file is not back")
	}
}

func consoleTwoOpinions(s consoleScene) {
	job, first := s.hold(&pb.Request{Command: "rm d/old"}), s.reviewer
	s.review(job.Id)
	s.decide("a", "fine by me", "second approval")
	second := s.rig.Reviewer(s)
	_, err := second.Reject(s.Context(), job.Id, "still in use")
	rig.Check(s, err)
	s.visit("#/job/" + job.Id)
	s.until(script(`new RegExp(%s).test(document.querySelector(".summary")?.textContent)`,
		"Approved by "+first.Name+".*fine by meRejected by "+second.Name+".*still in use"))
	s.look("job")
}

func consolePhoneDiff(s consoleScene) {
	job := s.hold(&pb.Request{Command: "for i in $(seq 20); do echo content-$i > file-$i; done", Reason: strings.Repeat("A long reason. ", 20)})
	s.onPhone(func() {
		s.visit("#/inbox")
		s.click(".item", job.Command)
		s.click(".row", "file-12")
		s.see(".caption", "file-12")
		s.until(`document.querySelector(".plus")?.getBoundingClientRect().bottom < document.querySelector(".actions").getBoundingClientRect().top`)
		s.decide("r", "", "Rejected")
		s.see(".list", "Nothing waits")
		s.until(`document.querySelector(".toast")?.getBoundingClientRect().bottom <= document.querySelector("main").getBoundingClientRect().top`)
	})
}

func consoleAlone(s consoleScene) {
	s.agent.SetPolicy(s, rig.Policy{"sandbox.filesystem.protected": []string{"**/d/old"}, "approvals.critical": "confirm"})
	job := s.hold(&pb.Request{Command: "rm d/old"})
	s.review(job.Id)
	s.decide("a", "", "")
	s.see("#approve", "Confirm")
	s.press("a\r")
	s.want(job, pb.StatusAwaitingApproval, pb.ChangeHeld)
	s.enter("#word", "confirm")
	s.press("\r")
	s.see(".toast", "applied")
	s.want(job, pb.StatusCompleted, pb.ChangeApplied)
}

// start sends a job and leaves it running.
func (s consoleScene) start(command string) *pb.Result {
	s.Helper()
	job, err := s.agent.Run(s.Context(), &pb.Request{Command: command, Wait: "1ms"})
	rig.Check(s, err)
	return job
}

func consoleRunning(s consoleScene) {
	job := s.start("seq 3000; printf 'half '; sleep 2; echo done; seq 3001 3100; sleep 300")
	s.visit("#/job/" + job.Id)
	s.see(".stages", "Running now")
	s.see(".plain", "half done")
	s.see(".plain", "3100")
	s.until(`[...document.querySelectorAll(".text")].every((e) => e.scrollTop > 0 && e.scrollHeight - e.scrollTop - e.clientHeight < 5)`)
	s.look("running")
	s.press("c")
	s.see("dialog", "Ends the job")
	s.do(chromedp.KeyEvent("\r"))
	s.see(".summary h1", "Canceled")
}

// An open inbox is a reviewer who is watching, so a request waits in place and the job runs only once.
func consoleWaitingRequest(s consoleScene) {
	mock := newAPIMock(s, false)
	s.agent.SetPolicy(s, rig.Policy{"sandbox.network.allow": []string{mock.host}})
	s.visit("#/inbox?text=" + s.agent.Name)
	s.see(".list .empty", "")
	s.start("curl -fsS " + mock.URL + "/first && curl -fsS -d x " + mock.URL + "/write")
	s.see(".aside", "The job is waiting for the answer")
	s.decide("a", "", "Finished")
	mock.wantCalls(s, "GET /first", "POST /write")
}
