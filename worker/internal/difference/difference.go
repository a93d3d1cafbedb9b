// Package difference tells a job's sender where the sandbox made it behave unlike their own shell: a path or
// a port of the host that it wanted and could not see, or a write that stayed private.
//
// It explains and enforces nothing, and works from hints: calls such as stat are not watched. A job that
// simply worked gets no sentence, so what tools look for by themselves counts only if the job then fails.
// A sentence reveals that a path exists or a port is open on the host, but never for a denied path.
package difference

import (
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/worker/internal/syscalls"
)

const (
	// maxTracked bounds each table that a job can grow.
	maxTracked = 256
	// maxShown is how many paths or ports a sentence names.
	maxShown = 3
)

// Job is what is known before a job runs. Paths are absolute and clean.
type Job struct {
	Agent string
	// Script is the command, or the arguments as a line of shell.
	Script    string
	Cwd, Home string
	// Roots are the writable paths. Denied are the policy's, and Own Airlock's.
	Roots, Denied, Own []string
	// KeepsTmp says that the job's session keeps /tmp for its next command.
	KeepsTmp bool
}

// End is what is known once it has ended.
type End struct {
	Failed bool
	Output string
	// Shows reports whether the job's view had a path when it started.
	Shows func(name string) bool
	// Closed returns the policy's entry for an address that the job dialled, if something of the host
	// would have answered there but for the sandbox.
	Closed func(netip.AddrPort) (entry string, ok bool)
}

// Watch follows one job. It is safe for concurrent use, since a job's processes can outlive its command.
type Watch struct {
	Job
	mu sync.Mutex
	// called are the programs that the script itself starts.
	called []string
	// named are the paths outside the roots that the job spells out, and tried those that it failed to
	// open. Of those, sought are the ones that it went for.
	named, tried, sought, listed list[string]
	// made are the private paths that it created, and private those of which people should hear.
	made, private list[string]
	dialled       list[netip.AddrPort]
	bound         list[uint16]
}

// list is a bounded set that keeps its order.
type list[T comparable] []T

func (l *list[T]) add(item T) {
	if len(*l) < maxTracked && !l.has(item) {
		*l = append(*l, item)
	}
}

func (l list[T]) has(item T) bool { return slices.Contains(l, item) }

func (l *list[T]) remove(item T) {
	*l = slices.DeleteFunc(*l, func(other T) bool { return other == item })
}

// New starts to follow a job.
func New(job Job) *Watch {
	w := &Watch{Job: job}
	w.readScript()
	return w
}

var (
	// These look at a path without opening it, so only their arguments show what they wanted.
	listers = []string{"ls", "find", "du", "tree"}
	lookers = []string{"stat", "test", "[", "file", "readlink", "realpath", "rm", "rmdir"}
	// searched is where every program looks for its libraries and settings.
	searched = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/proc", "/sys", "/dev"}
)

// Observe takes one thing that the job did or tried.
func (w *Watch) Observe(e syscalls.Event, j syscalls.Judgement) {
	w.mu.Lock()
	defer w.mu.Unlock()
	failed := j.Blocked || e.Done && e.Errno != 0
	switch e.Kind {
	case syscalls.Exec:
		w.observeExec(e)
	case syscalls.Open:
		switch {
		case e.Done && e.Errno == 0:
		case w.named.has(e.Target):
			w.sought.add(e.Target)
		case !fspath.WithinAny(e.Target, searched) && !fspath.WithinAny(e.Target, w.Roots) && !strings.Contains(e.Target, "/."):
			w.tried.add(e.Target)
		}
	case syscalls.Write, syscalls.Delete:
		if !failed && j.Rule == "" {
			w.observeChange(e)
		}
	case syscalls.Connect, syscalls.Bind:
		switch at, err := netip.ParseAddrPort(e.Target); {
		case err != nil || j.Blocked:
		case e.Kind == syscalls.Bind:
			w.bound.add(at.Port())
		case j.Notable:
			w.dialled.add(at)
		}
	}
}

func (w *Watch) observeExec(e syscalls.Event) {
	program := path.Base(e.Target)
	if !slices.Contains(w.called, program) || len(e.Argv) == 0 {
		return
	}
	operands := slices.DeleteFunc(slices.Clone(e.Argv[1:]), func(arg string) bool { return strings.HasPrefix(arg, "-") })
	lists := slices.Contains(listers, program)
	if lists && len(operands) == 0 {
		operands = []string{"."}
	}
	for _, operand := range operands {
		name := w.name(e.Dir, operand)
		if name != "" && (lists || slices.Contains(lookers, program)) {
			w.sought.add(name)
		}
		if name != "" && lists {
			w.listed.add(name)
		}
	}
}

// name notes a word as a path, and returns it unless it lies in the writable roots.
func (w *Watch) name(dir, word string) string {
	name := fspath.Resolve(dir, word)
	if word == "" || !path.IsAbs(name) || fspath.WithinAny(name, w.Roots) {
		return ""
	}
	w.named.add(name)
	return name
}

// Sentences returns at most one for each kind of difference.
func (w *Watch) Sentences(end End) (sentences []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	edit := "with 'airlock policy edit " + w.Agent + "'"
	say := func(format string, names []string) {
		if len(names) > 0 {
			sentences = append(sentences, fmt.Sprintf(format, w.enumerate(names)))
		}
	}
	hidden, shut := w.hiddenPaths(end)
	say("the sandbox hides %s, which the host has; the user can add it to sandbox.filesystem.read "+edit, hidden)
	say("the sandbox hides %s; no policy can open the host's sockets and devices", shut)
	say("the policy denies %s; the user can change sandbox.filesystem.deny "+edit, w.deniedPaths(end))
	say("what was written to %s is private to the sandbox, and not on the host; the user can add it to sandbox.filesystem.write "+edit, w.privateWrites(end))
	if sentence := w.closedPorts(end); sentence != "" {
		sentences = append(sentences, sentence)
	}
	return sentences
}

func (w *Watch) enumerate(names []string) string {
	var shown []string
	for _, name := range names[:min(len(names), maxShown)] {
		shown = append(shown, text.Line(text.Clip(text.Path(name), 200)))
	}
	if len(names) > maxShown {
		shown = append(shown, "…")
	}
	return strings.Join(shown, ", ")
}

var (
	complaint = text.Pattern(`(?im)^.*(no such file|not found|not exist|enoent|cannot find|can't open|cannot connect|permission denied).*$`)
	pathWord  = text.Pattern("(?:^|[\\s'\"`‘(=]|unix://)((?:/|\\.\\./)[^\\s'\"`’():,]*[^\\s'\"`’():,.])")
)

// complainedOf returns the paths in the output's error messages.
func (w *Watch) complainedOf(output string) (names list[string]) {
	const tail = 16 << 10
	for _, line := range complaint().FindAllString(output[max(len(output)-tail, 0):], 32) {
		for _, match := range pathWord().FindAllStringSubmatch(line, 8) {
			names.add(fspath.Resolve(w.Cwd, match[1]))
		}
	}
	return names
}
