package e2e_test

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/airlock/airlock/internal/testkit/rig"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

type toolResult struct {
	ID, Status, Message, Next, Stdout, Stderr, Content string

	ChangeStatus  string `json:"change_status"`
	ErrorCode     string `json:"error_code"`
	ExitCode      int    `json:"exit_code"`
	StdoutOmitted int    `json:"stdout_omitted"`
	NextOffset    int    `json:"next_offset"`

	failed bool
}

type toolArgs = map[string]any

type mcpClient struct {
	*mcp.ClientSession
	t *testing.T
}

func startMCP(t *testing.T, r *rig.Rig, u *rig.User, args ...string) mcpClient {
	t.Helper()
	cmd := r.Command(context.Background(), append([]string{"mcp"}, args...)...)
	if u != nil {
		u.As(cmd)
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.CommandTransport{Command: cmd}, nil)
	rig.Check(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return mcpClient{session, t}
}

// call uses a tool once. Every result must be small, and its text must hold what its structure does.
func (c mcpClient) call(tool string, args toolArgs) (out toolResult) {
	c.t.Helper()
	reply, err := c.CallTool(c.t.Context(), &mcp.CallToolParams{Name: tool, Arguments: args})
	rig.Check(c.t, err)
	structured, err := json.Marshal(reply.StructuredContent)
	rig.Check(c.t, err)
	rig.Check(c.t, json.Unmarshal(structured, &out))
	text := reply.Content[0].(*mcp.TextContent).Text
	if len(text) > 18_000 || len(structured) > 18_000 {
		c.t.Fatalf("%s answered with %d bytes of text and %d of structure", tool, len(text), len(structured))
	}
	wantParts(c.t, text, out.ID, out.Status, out.Message, out.Next, out.Stdout, out.Stderr, out.Content)
	out.failed = reply.IsError
	return out
}

// settle is call that follows a slow job, as a model would.
func (c mcpClient) settle(tool string, args toolArgs) toolResult {
	c.t.Helper()
	out := c.call(tool, args)
	for out.Status == pb.StatusQueued || out.Status == pb.StatusRunning {
		out = c.call("wait", toolArgs{"id": out.ID})
	}
	return out
}

func wantParts(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%.300q is not in %.2000q", part, text)
		}
	}
}

func TestMCPToolsShareASessionAndCannotApprove(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", nil)
	a.Probe(t)
	c := startMCP(t, r, nil, "--agent", a.Name)
	list, err := c.ListTools(t.Context(), nil)
	rig.Check(t, err)
	var names []string
	for _, tool := range list.Tools {
		names = append(names, tool.Name)
	}
	slices.Sort(names)
	if strings.Join(names, " ") != "cancel edit_file read_file read_output run wait write_file" {
		t.Fatalf("the tools are %q", names)
	}

	const content = "it's \"$exact\" é\r\n"
	written := c.settle("write_file", toolArgs{"path": a.Path("d/new/-f"), "content": content})
	if written.ChangeStatus != pb.ChangeHeld || written.failed || rig.Read(a.Path("d/new/-f")) != "<missing>" {
		t.Fatalf("%+v", written)
	}
	wantParts(t, written.Next, "wait", written.ID)
	c.settle("run", toolArgs{"command": "cd d/new && export WORD=kept"})
	c.settle("write_file", toolArgs{"path": "/tmp/note", "content": "in tmp\n"})
	if got := c.settle("read_file", toolArgs{"path": "-f"}); got.Content != content || got.NextOffset != 0 {
		t.Fatalf("%+v", got)
	}
	if got := c.settle("run", toolArgs{"command": "echo $WORD; ls; cat /tmp/note"}); got.Stdout != "kept\n-f\nin tmp\n" {
		t.Fatalf("%+v", got)
	}
	for _, path := range []string{"missing", r.Home + "/stack.json"} {
		if got := c.settle("read_file", toolArgs{"path": path}); !got.failed || got.Content != "" || got.Stderr == "" {
			t.Fatalf("%+v", got)
		}
	}
	for _, path := range []string{"/usr/airlock-test-decoy", "~/decoy"} {
		if got := c.settle("write_file", toolArgs{"path": path, "content": "x"}); !got.failed {
			t.Fatalf("%s: %+v", path, got)
		}
	}

	_, err = r.Reviewer(t).Approve(t.Context(), written.ID, "", "")
	rig.Check(t, err)
	if got := c.call("wait", toolArgs{"id": written.ID}); got.ChangeStatus != pb.ChangeApplied || rig.Read(a.Path("d/new/-f")) != content {
		t.Fatalf("%+v", got)
	}
	if got := c.call("wait", toolArgs{"id": "nonsense"}); !got.failed || got.ErrorCode != pb.CodeNotFound {
		t.Fatalf("%+v", got)
	}
}

func TestMCPBoundsAndPagesItsResults(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", nil)
	c := startMCP(t, r, a.User)
	long := c.settle("run", toolArgs{"command": "seq 100000; echo FAILED; head -c 50000 /dev/zero >&2; exit 1"})
	if !strings.HasPrefix(long.Stdout, "1\n2\n") || !strings.HasSuffix(long.Stdout, "100000\nFAILED\n") || long.StdoutOmitted < 500_000 || long.ExitCode != 1 {
		t.Fatalf("%.500v", long)
	}
	if page := c.call("read_output", toolArgs{"id": long.ID, "offset": 288_888}); !strings.HasPrefix(page.Content, "50000\n50001\n") || page.NextOffset == 0 {
		t.Fatalf("%.500v", page)
	}

	content := strings.Repeat("€uro \"é\"\n", 3000)
	rig.Write(t, a.Path("long.txt"), content)
	var pages []string
	for offset := 0; offset > 0 || len(pages) == 0; {
		page := c.call("read_file", toolArgs{"path": "long.txt", "offset": offset})
		if page.Status != pb.StatusCompleted { // a loaded machine: the page is that job's output
			c.settle("wait", toolArgs{"id": page.ID})
			page = c.call("read_file", toolArgs{"path": "long.txt", "offset": offset})
		}
		pages, offset = append(pages, page.Content), page.NextOffset
	}
	if strings.Join(pages, "") != content || len(pages) < 3 {
		t.Fatalf("%d pages do not add up to the file", len(pages))
	}
}

func TestMCPReturnsWhileALongJobRuns(t *testing.T) {
	t.Parallel() // it spends 20 seconds waiting
	r := rig.Shared(t)
	c := startMCP(t, r, r.Agent(t, "", nil).User)
	c.settle("run", toolArgs{"command": "echo warm; sleep 0"})
	long := c.call("run", toolArgs{"command": "echo begun; sleep 500"})
	if long.Status != pb.StatusRunning || long.Stdout != "begun\n" || long.failed {
		t.Fatalf("%+v", long)
	}
	wantParts(t, long.Next, "wait", long.ID)
	if got := c.settle("cancel", toolArgs{"id": long.ID}); got.Status != pb.StatusCanceled {
		t.Fatalf("%+v", got)
	}
}

func TestMCPRefusesAReviewersCredential(t *testing.T) {
	r := rig.Shared(t)
	a := r.Agent(t, "", nil)
	job := a.Sh(t, "echo x > f")
	for _, c := range []mcpClient{startMCP(t, r, r.Reviewer(t)), startMCP(t, r, nil, "--agent", "owner")} {
		if got := c.call("cancel", toolArgs{"id": job.Id}); !got.failed || got.ErrorCode != pb.CodeForbidden {
			t.Fatalf("%+v", got)
		}
	}
	job, err := a.Show(t.Context(), job.Id)
	rig.Check(t, err)
	rig.Want(t, job, pb.StatusAwaitingApproval, pb.ChangeHeld)
}

func TestMCPSaysWhenItHasNoWorkspace(t *testing.T) {
	r := rig.Shared(t)
	got := startMCP(t, r, r.User(t, "agent")).settle("write_file", toolArgs{"path": "f", "content": "x"})
	if got.failed || !strings.Contains(got.Next, "--workspace") {
		t.Fatalf("%+v", got)
	}
}

func TestMCPEditsUnderTheCodingPreset(t *testing.T) {
	r := rig.Shared(t)
	dir := rig.Repository(t)
	rig.Write(t, dir+"/.env", decoyEnv+"DEBUG=off\n")
	c := startMCP(t, r, nil, "--workspace", dir)
	c.settle("write_file", toolArgs{"path": "f", "content": "one two two\n"})
	for old, cause := range map[string]string{"three": "not in the file", "two": "2 times", "": "old_string"} {
		got := c.settle("edit_file", toolArgs{"path": "f", "old_string": old, "new_string": "x"})
		wantParts(t, got.Message, cause)
	}
	edited := c.settle("edit_file", toolArgs{"path": "f", "old_string": "two", "new_string": "2", "replace_all": true})
	c.settle("edit_file", toolArgs{"path": ".env", "old_string": "DEBUG=off", "new_string": "DEBUG=on"})
	if rig.Read(dir+"/f") != "one 2 2\n" || rig.Read(dir+"/.env") != decoyEnv+"DEBUG=on\n" {
		t.Fatalf("%+v; .env has %q", edited, rig.Read(dir+"/.env"))
	}
	wantParts(t, r.Must(t, "show", edited.ID).Stdout, "cat > f", "Edit f")

	a := r.Agent(t, "", rig.Policy{"sandbox.shell": false, "approvals.medium": "auto"})
	got := startMCP(t, r, a.User).settle("write_file", toolArgs{"path": "new/f", "content": "without a shell"})
	if got.failed || rig.Read(a.Path("new/f")) != "without a shell" {
		t.Fatalf("%+v", got)
	}
}

func TestMCPEditsKeepWhatWasRedacted(t *testing.T) {
	r := rig.Shared(t)
	const secret = "password=" + decoyKey + "\n"
	for _, c := range []struct {
		shell       bool
		first, last string
	}{{true, secret, "two"}, {false, secret, "one"}, {false, "**bold**\n", "two"}} {
		a := r.Agent(t, "", rig.Policy{"redact_replies": true, "sandbox.shell": c.shell, "approvals.medium": "auto"})
		rig.Write(t, a.Path("notes.txt"), c.first+"one")
		got := startMCP(t, r, a.User).settle("edit_file", toolArgs{"path": "notes.txt", "old_string": "one", "new_string": "two"})
		if now := rig.Read(a.Path("notes.txt")); now != c.first+c.last || got.failed != (c.last == "one") {
			t.Errorf("%+v left %q: %+v", c, now, got)
		}
	}
}
