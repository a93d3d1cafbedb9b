package joblog

import (
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/record"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// wholeLimit is the size above which the view keeps a job without its request and output.
const wholeLimit = 8 << 10

// View is this process's picture of the open jobs. It sees the process's own
// writes at once and others' a moment later, so it finds work and counts it
// but never decides a write. The jobs that it hands out must not be changed.
type View struct {
	mu        sync.Mutex
	entries   map[string]*entry
	position  uint64         // the last event that came through Follow
	active    map[string]int // queued and running jobs, by agent
	total     int
	awaiting  map[string]int // jobs awaiting approval, by agent
	watchers  map[string][]chan *record.Job
	listeners []*func(*record.Job)
}

// entry is an open job, or a closed one whose older events Follow may still deliver.
type entry struct {
	job     *record.Job
	since   time.Time
	trimmed bool
}

func (e *entry) open() bool { return job.PhaseOf(e.job).Open() }

// Seen is an open job, with the time at which this process saw its state change.
type Seen struct {
	*record.Job
	Since time.Time
}

func newView() *View {
	return &View{
		entries: map[string]*entry{}, active: map[string]int{}, awaiting: map[string]int{},
		watchers: map[string][]chan *record.Job{},
	}
}

// apply updates the view with a job's state. A state can come from both a local write and Follow, and counts once.
func (v *View) apply(job *record.Job, followed bool) {
	id := job.ID()
	v.mu.Lock()
	old := v.entries[id]
	fresh := job.Revision > v.position && (old == nil || job.Revision > old.job.Revision)
	if fresh {
		if old != nil {
			v.count(old.job, -1)
		}
		v.count(job, 1)
		v.entries[id] = newEntry(job)
		for _, updates := range v.watchers[id] {
			select {
			case <-updates: // only the latest state matters
			default:
			}
			updates <- job
		}
	}
	if followed {
		v.position = max(v.position, job.Revision)
		if e := v.entries[id]; e != nil && !e.open() && e.job.Revision <= v.position {
			delete(v.entries, id)
		}
	}
	listeners := v.listeners
	v.mu.Unlock()
	if fresh {
		for _, listen := range listeners {
			(*listen)(job)
		}
	}
}

func newEntry(job *record.Job) *entry {
	e := &entry{job: job, since: time.Now(), trimmed: proto.Size(job) > wholeLimit}
	if e.trimmed {
		e.job = job.Clone()
		q := e.job.GetRequest()
		e.job.Request = &pb.Request{
			Session: q.GetSession(), Priority: q.GetPriority(), Background: q.GetBackground(), ShellStateOnly: q.GetShellStateOnly(),
			BackgroundAfter: q.GetBackgroundAfter(), Caller: q.GetCaller(), Tty: q.GetTty(), OpenStdin: q.GetOpenStdin(), Pid: q.GetPid(),
		}
		DropOutput(e.job.Result)
	}
	return e
}

// DropOutput removes the output from a result, and counts it as left out.
func DropOutput(r *pb.Result) {
	r.Stdout, r.Stderr, r.StdoutBase64, r.StderrBase64 = "", "", nil, nil
	r.StdoutOmitted, r.StderrOmitted = r.StdoutBytes, r.StderrBytes
}

func (v *View) count(job *record.Job, by int) {
	counts := v.awaiting
	switch {
	case job.Result.Active():
		counts = v.active
		v.total += by
	case job.Result.Status != pb.StatusAwaitingApproval:
		return
	}
	counts[job.Agent()] += by
	if counts[job.Agent()] == 0 {
		delete(counts, job.Agent())
	}
}

// Awaiting counts an agent's jobs that await approval, their own or an earlier job's.
func (v *View) Awaiting(agent string) int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.awaiting[agent]
}

// Backlog counts the queued and running jobs of one agent, and of all.
func (v *View) Backlog(agent string) (own, total int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.active[agent], v.total
}

// Peek returns an open job, perhaps without its request and output, or nil.
func (v *View) Peek(id string) *record.Job {
	v.mu.Lock()
	defer v.mu.Unlock()
	if e := v.entries[id]; e != nil && e.open() {
		return e.job
	}
	return nil
}

// whole returns an open job if the view has kept its request and output.
func (v *View) whole(id string) *record.Job {
	v.mu.Lock()
	e := v.entries[id]
	v.mu.Unlock()
	if e == nil || e.trimmed || !e.open() {
		return nil
	}
	return e.job
}

// Select returns the open jobs that match, oldest first, as Peek would.
func (v *View) Select(match func(*record.Job) bool) []Seen {
	var found []Seen
	v.mu.Lock()
	for _, e := range v.entries {
		if e.open() && match(e.job) {
			found = append(found, Seen{e.job, e.since})
		}
	}
	v.mu.Unlock()
	slices.SortFunc(found, func(a, b Seen) int { return strings.Compare(a.ID(), b.ID()) })
	return found
}

// ReplayStart returns the oldest event that a new view needs in order to see every open job.
func (v *View) ReplayStart() uint64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	first := v.position + 1
	for _, e := range v.entries {
		first = min(first, e.job.Revision)
	}
	return first
}

// Listen calls f with each new state of any job, until stop is called. It must
// not block, and calls may overlap.
func (v *View) Listen(f func(*record.Job)) (stop func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.listeners = append(slices.Clone(v.listeners), &f)
	return func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.listeners = slices.DeleteFunc(slices.Clone(v.listeners), func(p *func(*record.Job)) bool { return p == &f })
	}
}

func (v *View) watch(id string) (<-chan *record.Job, func()) {
	updates := make(chan *record.Job, 1)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.watchers[id] = append(v.watchers[id], updates)
	return updates, func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.watchers[id] = slices.DeleteFunc(v.watchers[id], func(c chan *record.Job) bool { return c == updates })
		if len(v.watchers[id]) == 0 {
			delete(v.watchers, id)
		}
	}
}
