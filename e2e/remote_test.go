package e2e_test

import (
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// remote is a git server on loopback, whose history has diverged from the workspace's.
type remote struct {
	dir, host string
	pushes    atomic.Int32
}

func newRemote(t testing.TB, a *rig.Agent) *remote {
	t.Helper()
	root := t.TempDir()
	r := &remote{dir: filepath.Join(root, "repo.git")}
	rig.Git(t, root, "clone", "-q", "--bare", a.Workspace, r.dir)
	rig.Git(t, r.dir, "config", "http.receivepack", "true")
	git, err := exec.LookPath("git")
	rig.Check(t, err)
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1"}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, q *http.Request) {
		if strings.HasSuffix(q.URL.Path, "/git-receive-pack") {
			r.pushes.Add(1)
		}
		backend.ServeHTTP(w, q)
	}))
	t.Cleanup(server.Close)
	r.host = server.Listener.Addr().String()
	rig.Git(t, a.Workspace, "remote", "add", "origin", server.URL+"/repo.git")
	rig.Git(t, a.Workspace, "commit", "-q", "--amend", "-m", "Rewritten")
	return r
}

func (r *remote) want(t testing.TB, subject string, pushes int32) {
	t.Helper()
	if got := strings.TrimSpace(rig.Git(t, r.dir, "log", "-1", "--format=%s")); got != subject || r.pushes.Load() != pushes {
		t.Fatalf("the remote is at %q after %d pushes; want %q after %d", got, r.pushes.Load(), subject, pushes)
	}
}

func waitsForNetwork(t testing.TB, r *pb.Result) *pb.Result {
	t.Helper()
	if r.Status != pb.StatusAwaitingApproval || r.Approval.Kind != pb.ApprovalNetwork {
		t.Fatalf("it should wait for the network: %v", r)
	}
	return r
}

func TestForcedPushWaitsAndHappensOnce(t *testing.T) {
	for list, script := range map[string]string{"allow": "git push --force origin main", "ask": "sh release.sh"} {
		t.Run(list, func(t *testing.T) {
			rig.Lanes(t, nil, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
				origin, reviewer := newRemote(t, a), r.Reviewer(t)
				a.SetPolicy(t, rig.Policy{"sandbox.network." + list: []string{origin.host}, "approvals.medium": "auto"})
				rig.Write(t, a.Path("release.sh"), "git push --force origin main\n")
				rig.Want(t, a.Send(t, &pb.Request{Command: script, DryRun: true}), pb.StatusCompleted, pb.ChangeNone)
				job := waitsForNetwork(t, a.Sh(t, script))
				origin.want(t, "Start", 0)
				if done := approve(t, reviewer, job); done.Status != pb.StatusCompleted || done.GetExitCode() != 0 {
					t.Fatalf("%v", done)
				}
				origin.want(t, "Rewritten", 1)
				row := auditPrints(t, r, job.Id, "audit", "query", "--json", "SELECT id, tier, approvers FROM jobs WHERE status = 'completed' AND id = '"+job.Id+"'")
				printsAll(t, row, `"tier":"`+job.Tier+`"`, `"`+reviewer.Name+`"`)
				if _, err := reviewer.Approve(t.Context(), job.Id, "", ""); err == nil {
					t.Error("it could be approved again")
				}
				rig.Git(t, a.Workspace, "commit", "-q", "--amend", "-m", "Again")
				waitsForNetwork(t, a.Sh(t, script)) // the approval opened nothing for later jobs
				origin.want(t, "Rewritten", 1)
			})
		})
	}
}

func TestNetworkApprovalIsBoundToTheFilesSeen(t *testing.T) {
	r := rig.Shared(t)
	a, reviewer := r.Agent(t, "", nil), r.Reviewer(t)
	origin := newRemote(t, a)
	a.SetPolicy(t, rig.Policy{"sandbox.network.allow": []string{origin.host}, "approvals.critical": "one"})
	job := waitsForNetwork(t, a.Sh(t, "git push --force origin main"))
	rig.Git(t, a.Workspace, "commit", "-q", "--amend", "-m", "Swapped in")
	rig.Want(t, approve(t, reviewer, job), pb.StatusCompleted, pb.ChangeConflict)
	origin.want(t, "Start", 0)

	job = waitsForNetwork(t, a.Sh(t, "git push --force origin main"))
	a.Sh(t, "git config --global push.followTags true")
	rig.Want(t, approve(t, reviewer, job), pb.StatusCompleted, pb.ChangeConflict)

	job = waitsForNetwork(t, a.Sh(t, "git push --force origin main"))
	a.SetPolicy(t, rig.Policy{"sandbox.network.ask": []string{origin.host}, "approvals.critical": "one"})
	rig.Want(t, approve(t, reviewer, job), pb.StatusDenied, pb.ChangeNone)

	// Applying the held commit that the push already saw is no change.
	commit := held(t, inSession(t, a, "echo b >> a.txt; git commit -qam Held"), pb.TierMedium)
	push := waitsForNetwork(t, inSession(t, a, "git push --force origin main"))
	approve(t, reviewer, commit)
	approve(t, reviewer, push)
	origin.want(t, "Held", 1)
}
