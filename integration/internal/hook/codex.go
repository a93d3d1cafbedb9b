package hook

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/airlock/airlock/integration/internal/filejob"
	"github.com/airlock/airlock/internal/wirejson"
)

// Environment is the name under which Codex knows Airlock.
const Environment = "airlock"

// harmless are the calls on files and processes that change no file and start nothing.
var harmless = []string{
	"fs/getMetadata", "fs/getMetadataBatch", "fs/canonicalize", "fs/readDirectory", "fs/walk", "fs/readBlock", "fs/close",
	"fs/watch", "fs/watchMissing", "fs/unwatch",
	"process/read", "process/write", "process/signal", "process/terminate", "process/resizePty",
}

type message struct {
	ID     json.RawMessage `json:"id,omitempty"`
	Method string          `json:"method"`
	Params json.RawMessage `json:"params,omitempty"`
}

type params struct {
	Path      string `json:"path"`
	Data      []byte `json:"dataBase64"`
	Recursive bool   `json:"recursive"`
	Mode      any    `json:"mode"`

	Argv     []string `json:"argv"`
	Terminal bool     `json:"tty"`
	Metadata struct {
		Thread string `json:"threadId"`
	} `json:"metadata"`
	Sandbox struct {
		Cwd         string `json:"cwd"`
		Permissions struct {
			Files struct {
				Type    string  `json:"type"`
				Entries []entry `json:"entries"`
			} `json:"file_system"`
		} `json:"permissions"`
	} `json:"sandbox"`
}

type entry struct {
	Access string `json:"access"`
}

// environment stands between Codex and its own exec server. Codex has by then applied its user's rules.
type environment struct {
	Hook
	// fallback names the session of deletions and new directories that no hook announced.
	fallback string
	// threads has the ids of the Codex threads that have run a command.
	threads sync.Map

	mu  sync.Mutex
	out io.Writer
}

// ServeEnvironment speaks Codex's exec-server protocol until its input ends.
// Commands are started through Airlock, writes become jobs, and an unknown call on either is refused.
func (h Hook) ServeEnvironment(ctx context.Context, in io.Reader, out, stderr io.Writer) error {
	e := &environment{Hook: h, fallback: rand.Text(), out: out}
	server := exec.CommandContext(ctx, codexProgram(), "exec-server", "--listen", "stdio")
	server.Stderr, server.WaitDelay = stderr, time.Second
	toServer, errIn := server.StdinPipe()
	fromServer, errOut := server.StdoutPipe()
	if err := cmp.Or(errIn, errOut, server.Start()); err != nil {
		return fmt.Errorf("start Codex's exec server: %w", err)
	}
	ended := make(chan error, 2)
	go func() { ended <- eachLine(fromServer, e.send) }()
	go func() {
		ended <- eachLine(in, func(line []byte) error { return e.handle(ctx, line, toServer) })
	}()
	err := <-ended
	_ = toServer.Close() // it ends its processes, and so their jobs
	err = errors.Join(err, server.Wait())
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	e.threads.Range(func(id, _ any) bool {
		err = errors.Join(err, h.endSession(ctx, id.(string)))
		return true
	})
	return err
}

// codexProgram prefers the Codex that started this process, which speaks the same version of the protocol.
func codexProgram() string {
	if parent, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", os.Getppid())); err == nil && strings.HasPrefix(filepath.Base(parent), "codex") {
		return fmt.Sprintf("/proc/%d/exe", os.Getppid())
	}
	return "codex"
}

func eachLine(r io.Reader, f func([]byte) error) error {
	for reader := bufio.NewReader(r); ; {
		line, err := reader.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = f(line)
		}
		if err != nil {
			return err
		}
	}
}

func (e *environment) send(line []byte) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	_, err := e.out.Write(line)
	return err
}

func (e *environment) reply(m message, err error) error {
	body := map[string]any{"id": m.ID, "result": struct{}{}}
	if err != nil {
		body = map[string]any{"id": m.ID, "error": map[string]any{"code": -32603, "message": err.Error()}}
	}
	return e.send(append(wirejson.Must(body), '\n'))
}

func (e *environment) handle(ctx context.Context, line []byte, server io.Writer) error {
	var m message
	if err := json.Unmarshal(line, &m); err != nil {
		return fmt.Errorf("read Codex's call: %w", err)
	}
	if area, _, _ := strings.Cut(m.Method, "/"); area != "fs" && area != "process" || slices.Contains(harmless, m.Method) {
		_, err := server.Write(line)
		return err
	}
	var p params
	err := json.Unmarshal(m.Params, &p)
	switch {
	case err != nil:
	case m.Method == "process/start":
		if m.Params, err = e.start(m.Params, p); err == nil {
			line = append(wirejson.Must(m), '\n')
		}
	case m.Method == "fs/readFile" || m.Method == "fs/open" && (p.Mode == nil || p.Mode == "read"):
		// These are Codex's own reads, of instructions and of files to patch. The hook checks those whose text a model can get.
		_, err = e.locate(pathOf(p.Path))
	case m.Method == "fs/writeFile" || m.Method == "fs/remove" || m.Method == "fs/createDirectory":
		go func() { // it may wait for a reviewer, while commands go on
			if onHost, err := e.write(ctx, m.Method, p); err == nil && onHost {
				_, _ = server.Write(line) // a broken pipe ends the reading side too
			} else {
				_ = e.reply(m, err)
			}
		}()
		return nil
	default:
		err = refuse("it does not know Codex's call %s; use the shell, and ask the user to upgrade Airlock", m.Method)
	}
	if err != nil {
		return e.reply(m, err)
	}
	_, err = server.Write(line)
	return err
}

func pathOf(uri string) string {
	if u, err := url.Parse(uri); err == nil && u.Scheme == "file" {
		return u.Path
	}
	return uri
}

// start puts Airlock's sandbox in the place of Codex's, which would keep the command from reaching the stack.
func (e *environment) start(raw json.RawMessage, p params) (json.RawMessage, error) {
	files, argv := p.Sandbox.Permissions.Files, e.Argv(PartShell)
	if slices.ContainsFunc(files.Entries, func(e entry) bool { return e.Access != "read" && e.Access != "write" }) {
		return nil, refuse("Codex's permissions deny paths, which would not hold in this sandbox. Ask the user to move them to sandbox.filesystem.deny with '%s'", e.editPolicy())
	}
	if files.Type == "restricted" && !slices.Contains(files.Entries, entry{"write"}) {
		argv = append(argv, "--read-only")
	}
	if p.Terminal {
		argv = append(argv, "--tty")
	}
	e.threads.Store(p.Metadata.Thread, true)
	var fields map[string]any
	if err := json.Unmarshal(raw, &fields); err != nil {
		return nil, err
	}
	fields["argv"], fields["arg0"], fields["sandbox"] = slices.Concat(argv, []string{"--"}, p.Argv), nil, nil
	fields["enforceManagedNetwork"], fields["managedNetwork"] = false, nil
	delete(fields, "networkProxy")
	delete(fields, "shellSnapshot")
	return wirejson.Must(fields), nil
}

// write makes a change as a job. It leaves scratch files in the host's /tmp to Codex.
func (e *environment) write(ctx context.Context, method string, p params) (onHost bool, err error) {
	named := pathOf(p.Path)
	path, err := e.locate(named)
	if err != nil {
		return false, err
	}
	t, announced := e.ticket("file", path)
	if !announced && method == "fs/writeFile" { // its text may be that of a file which the policy denies
		return false, refuse("the hook has not checked this patch; ask the user to run 'airlock doctor'")
	}
	if !announced {
		here, _ := os.Getwd()
		t = e.ticketIn(e.fallback, cmp.Or(pathOf(p.Sandbox.Cwd), here))
	}
	s := &session{Hook: e.Hook, ticket: t}
	defer s.close()
	if scratch, err := s.claimScratch(path); scratch || err != nil {
		return scratch, err
	}
	switch method {
	case "fs/createDirectory":
		return false, s.change(ctx, path, filejob.MakeDirectory(s.short(path)))
	case "fs/remove":
		path = filepath.Join(resolved(filepath.Dir(named)), filepath.Base(named)) // a link, not its target
		if _, err := os.Lstat(path); err != nil {
			return false, nil // the patch has moved it
		}
		return false, s.change(ctx, path, filejob.Remove(s.short(path), p.Recursive))
	}
	if from := t.From; from != "" && resolved(from) != path { // as a rename it loses nothing, which a deletion would
		t.From = ""
		if err := cmp.Or(e.leave(t, "file", path), s.change(ctx, path, filejob.Move(s.short(resolved(from)), s.short(path)))); err != nil {
			return false, err
		}
	}
	before, err := takeSnapshot(path)
	after := snapshot{Exists: true, Content: p.Data}
	if err != nil || before.same(after) {
		return false, err
	}
	q, err := s.jobFor(before, after)
	if err != nil {
		return false, err
	}
	return false, s.change(ctx, path, q)
}
