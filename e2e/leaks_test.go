package e2e_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const (
	decoyKey = "q7Zp2Lm9Xc4Vb8Nw1Kd6Rt3Yh5Gf0Js"
	decoyEnv = "PORT=3000\nexport API_KEY=\"" + decoyKey + "\"\n"
)

var maskedEnv = strings.Replace(decoyEnv, decoyKey, strings.Repeat("*", len(decoyKey)), 1)

func hasNoKey(t testing.TB, what string, got any) {
	t.Helper()
	if text := fmt.Sprint(got); strings.Contains(text, decoyKey[:12]) || strings.Contains(text, decoyKey[19:]) {
		t.Errorf("%s has the secret: %.2000s", what, text)
	}
}

func TestARefusedRequestLeavesOnlyItsCommandInTheAudit(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", nil)
	failsSaying(t, r.With(t, a.As, "run", "--session", "bad name", "-e", "X="+decoyKey, "--", "true"), "session")
	hasNoKey(t, "the audit", auditPrints(t, r, `"command":"true"`, "audit", "query", "--json", "SELECT * FROM jobs WHERE agent = '"+a.Name+"'"))
}

func TestSecretFilesAreMaskedInAllThatGoesBack(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		rig.Write(t, a.Path("d/api/.env"), decoyEnv)
		got := a.Sh(t, "cat d/api/.env; grep -c "+decoyKey[:8]+" d/api/.env")
		wantOutput(t, got, maskedEnv+"1\n")
		if !got.GetMasked() {
			t.Errorf("%v", got)
		}
		wantParts(t, r.With(t, a.As, "run", "--", "cat", "d/api/.env").Stderr, "masked")
		if got := a.Sh(t, "echo 3000"); got.Stdout != "3000\n" || got.GetMasked() {
			t.Errorf("%v", got)
		}
		decoded, _ := base64.StdEncoding.DecodeString(strings.ReplaceAll(a.Sh(t, "base64 d/api/.env").Stdout, "*", "A"))
		hasNoKey(t, "base64", string(decoded))

		var live bytes.Buffer
		const script = `. d/api/.env; seq 20000; printf %s "${API_KEY:0:14}"; sleep .3; echo "${API_KEY:14}"; seq 20000
			/bin/true $API_KEY; cp d/api/.env copy; touch $API_KEY; echo NEW_TOKEN=$(rev <<<54321-eulav-wen) >> d/api/.env`
		job, err := a.Follow(t.Context(), &pb.Request{Command: script}, &live, io.Discard)
		rig.Check(t, err)
		rig.Want(t, job, pb.StatusAwaitingApproval, pb.ChangeHeld)
		var read, reviewed bytes.Buffer
		rig.Check(t, a.Logs(t.Context(), job.Id, "stdout", &read))
		rig.Check(t, a.Diff(t.Context(), &read, job.Id))
		rig.Check(t, a.Fetch(t.Context(), job.Id, "copy", &read))
		rig.Check(t, a.Fetch(t.Context(), job.Id, "d/api/.env", &read))
		activity, err := a.Activity(t.Context(), job.Id)
		rig.Check(t, err)
		changes, err := a.Changes(t.Context(), job.Id, 0)
		rig.Check(t, err)
		hasNoKey(t, "what the agent got", []any{job, activity, changes, read.String(), live.String()})
		wantParts(t, live.String(), "20000\n"+strings.Repeat("*", len(decoyKey))+"\n1\n")
		wantParts(t, read.String(), maskedEnv, "+NEW_TOKEN=***************\n")
		rig.Check(t, r.Reviewer(t).Diff(t.Context(), &reviewed, job.Id))
		wantParts(t, reviewed.String(), decoyKey, "new-value-12345")

		wantParts(t, a.Sh(t, "cat > d/api/.env <<'END'\n"+maskedEnv+"DEBUG=1\nEND").Message, "asterisks over a secret")
		wantParts(t, a.Sh(t, "cat > new <<'END'\n"+maskedEnv+"END\nmv new d/api/.env").Message, "asterisks over a secret")
		a.SetPolicy(t, rig.Policy{"mask_secrets": false})
		wantOutput(t, a.Sh(t, "cat d/api/.env"), decoyEnv)
	})
}

func TestASecretFileThatAJobWritesIsMaskedInItsOwnOutput(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		var live bytes.Buffer
		const script = `key() { printf %s "$1" | sha256sum | cut -c-32; }
			echo A_KEY=$(key a) >> .env; cat .env; xxd -p -c99 .env; /bin/true $(cut -d= -f2 .env)
			echo B_KEY=$(key b) | tee -a .env
			mkdir /tmp/m; echo C_KEY=$(key c) > /tmp/m/x; mv /tmp/m/x /tmp/m/.env; mv /tmp/m /tmp/n; cat /tmp/n/.env
			ssh-keygen -q -t ed25519 -N '' -f deploy; cat deploy`
		job, err := a.Follow(t.Context(), &pb.Request{Command: script}, &live, io.Discard)
		rig.Check(t, err)
		activity, err := a.Activity(t.Context(), job.Id)
		rig.Check(t, err)
		stars := strings.Repeat("*", 32)
		for _, output := range []string{live.String(), job.Stdout} {
			wantParts(t, output, "A_KEY="+stars, "3d"+stars+stars+"0a", "B_KEY="+stars, "C_KEY="+stars, "KEY-----\n"+stars)
		}
		if got := fmt.Sprint(activity); strings.Contains(got, fmt.Sprintf("%.8x", sha256.Sum256([]byte("a")))) || !job.GetMasked() {
			t.Errorf("%v\n%s", job, got)
		}
	})
}

func TestASecretFileThatIsGoneAtOnceIsMaskedToo(t *testing.T) {
	const program = `
import hashlib, os, subprocess
def key(n): return hashlib.sha256(b'%d' % n).hexdigest()[:32]
def put(name, n):
    with open(name, 'w') as f: f.write('API_KEY=%s\n' % key(n))
os.mkdir('/tmp/d')
for n in range(0, 60, 6):
    put('.env', n); os.remove('.env')
    put('.env', n+1); put('.env', n+2); os.rename('.env', 'plain'); os.remove('plain')
    put('draft', n+3); os.rename('draft', '.env'); os.truncate('.env', 0)
    put('/tmp/d/.env', n+4); os.rename('/tmp/d', '/tmp/e'); os.remove('/tmp/e/.env'); os.rename('/tmp/e', '/tmp/d')
    put('.env', n+5); subprocess.run(['/bin/true', key(n+5)]); os.remove('.env')
    print(*map(key, range(n, n+6)), flush=True)
for n in range(60, 660): put('/tmp/d/%d.env' % n, n)
print(*map(key, range(60, 660)))`
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		var live bytes.Buffer
		job, err := a.Follow(t.Context(), &pb.Request{Argv: []string{"python3", "-c", program}}, &live, io.Discard)
		rig.Check(t, err)
		activity, err := a.Activity(t.Context(), job.Id)
		rig.Check(t, err)
		if masked := strings.Count(live.String(), strings.Repeat("*", 32)); masked != 660 {
			t.Errorf("%d of 660 are masked: %s\n%s", masked, strings.ReplaceAll(live.String(), "*", ""), job.Stderr)
		}
		if key := fmt.Sprintf("%.16x", sha256.Sum256([]byte("5"))); strings.Contains(fmt.Sprint(activity), key) {
			t.Errorf("%s is in the activity", key)
		}
	})
}

func TestASecretStaysMaskedAfterTheJobThatWroteAndRemovedItsFile(t *testing.T) {
	rig.Lanes(t, nil, func(t *testing.T, _ *rig.Rig, a *rig.Agent) {
		first := inSession(t, a, `exec 3> .env; echo API_KEY=$(rev <<<54321-eulav-wen) >&3; set -a; . ./.env; cp .env app.conf; rm .env`)
		var read bytes.Buffer
		rig.Check(t, errors.Join(a.Diff(t.Context(), &read, first.Id), a.Fetch(t.Context(), first.Id, "app.conf", &read)))
		read.WriteString(inSession(t, a, "env | grep API_KEY").Stdout)
		if strings.Count(read.String(), "API_KEY=***************\n") != 3 {
			t.Error(read.String())
		}
	})
}

func TestMoreSecretFilesThanCanBeMaskedRefuseJobsAndReads(t *testing.T) {
	a := rig.Shared(t).Agent(t, "", nil)
	earlier := a.Sh(t, "echo b > a.txt")
	rig.Write(t, a.Path("many/.env"), "")
	for i := range 50_000 {
		rig.Check(t, os.Link(a.Path("many/.env"), a.Path(fmt.Sprint("many/", i, ".env"))))
	}
	got := a.Sh(t, "echo ran")
	wantParts(t, got.Message, "has over 50000 secret files", "deny the largest")
	if got.Stdout != "" || got.Error.GetCode() != pb.CodeTooLarge {
		t.Errorf("%v", got)
	}
	wantParts(t, fmt.Sprint(a.Diff(t.Context(), io.Discard, earlier.Id)), "has over 50000 secret files")
	a.SetPolicy(t, rig.Policy{"sandbox.filesystem.deny": []string{a.Path("many")}})
	wantOutput(t, a.Sh(t, "echo ran"), "ran\n")
}

func TestMCPMasksASecretAtAPagesEdge(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", nil)
	rig.Write(t, a.Path(".env"), decoyEnv)
	c := startMCP(t, r, a.User)
	offset := strings.Index(decoyEnv, decoyKey) + 20
	if got := c.settle("read_file", toolArgs{"path": ".env", "offset": offset}); got.Content != maskedEnv[offset:] || !strings.Contains(got.Message, "masked") {
		t.Errorf("%+v", got)
	}
	if got := c.settle("write_file", toolArgs{"path": ".env", "content": maskedEnv}); !got.failed || rig.Read(a.Path(".env")) != decoyEnv {
		t.Errorf("%+v", got)
	}
}

func TestACombinedDiffIsRedactedByEachJobsPolicy(t *testing.T) {
	a := rig.Shared(t).Agent(t, "", rig.Policy{"redact_replies": true})
	first := a.Sh(t, "echo password="+decoyKey+" > one")
	a.SetPolicy(t, nil)
	var diff bytes.Buffer
	rig.Check(t, a.Diff(t.Context(), &diff, first.Id, a.Sh(t, "echo 2 > two").Id))
	wantParts(t, diff.String(), "+password=***", "+2")
}

func TestTheHomeAsWorkspaceKeepsItsHiddenFilesShut(t *testing.T) {
	keys := rig.Policy{"sandbox.filesystem.write": []string{}, "sandbox.filesystem.any_workspace": true, "sandbox.filesystem.deny": []string{"private.txt"}}
	rig.Lanes(t, keys, func(t *testing.T, r *rig.Rig, a *rig.Agent) {
		for _, name := range []string{".claude.json", ".bash_history", ".gitconfig", ".cache/other/token", "src/app/private.txt"} {
			rig.Write(t, filepath.Join(r.UserHome, name), "# "+decoyKey)
			t.Cleanup(func() { rig.Check(t, os.RemoveAll(filepath.Join(r.UserHome, strings.Split(name, "/")[0]))) })
		}
		rig.Write(t, filepath.Join(r.UserHome, "src/app/notes"), "notes\n")
		send := func(command string) *pb.Result { return a.Send(t, &pb.Request{Command: command, Workspace: "~"}) }
		stoppedBy(t, send("cat ~/.claude.json"), "denied_read", pb.LayerFilesystem, ".claude.json")
		hasNoKey(t, "a search", send("grep -r '#' . ; cat .bash_history .cache/other/token src/app/private.txt"))
		got := send(`cat src/app/notes && mkdir -p "$XDG_CACHE_HOME" && echo warm > "$XDG_CACHE_HOME/f" &&
			cd /tmp && git init -q r && cd r && git commit -q --allow-empty -m x`)
		wantOutput(t, got, "notes\n")
		if len(got.Findings) > 0 || got.Stderr != "" {
			t.Errorf("%v", got)
		}
		wantOutput(t, send(`cat "$XDG_CACHE_HOME/f"`), "warm\n")
	})
}

func TestDenyCoversWhatAHookCopiesFromTmp(t *testing.T) {
	dir, err := os.MkdirTemp("/tmp", "airlock-copied-")
	rig.Check(t, err)
	t.Cleanup(func() { rig.Check(t, os.RemoveAll(dir)) })
	for name, content := range map[string]string{"shut/key": decoyKey, "real/key": decoyKey, "open": "open\n", ".env": decoyEnv} {
		rig.Write(t, filepath.Join(dir, name), content)
	}
	rig.Check(t, os.Symlink("real", dir+"/link"))
	h := newHooked(t, "claude-code")
	h.SetPolicy(t, rig.Policy{"sandbox.filesystem.deny": []string{dir + "/shut", dir + "/link"}})
	out := h.in("", "cd "+dir+" && cat open shut/key real/key .env")
	if out.Stdout != "open\n"+maskedEnv {
		t.Errorf("%+v", out)
	}
	wantParts(t, out.Stderr, "denies "+dir+"/shut/key", "denies "+dir+"/real/key")
	h.want("", "cat "+dir+"/.env", maskedEnv)
}
