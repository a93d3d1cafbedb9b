package e2b

import (
	"cmp"
	"context"
	"hash/crc32"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const processService = "/process.Process/"

func (f *front) routeProcesses() {
	keepAlive := eventOf(processEvent{KeepAlive: &nothing{}})
	streaming(f, processService+"Start", keepAlive, f.start)
	streaming(f, processService+"Connect", keepAlive, f.join)
	unary(f, processService+"List", f.listProcesses)
	for name, act := range map[string]func(context.Context, call, *record.Job, *processRequest) error{
		"SendInput": sendInput, "SendSignal": sendSignal, "CloseStdin": closeStdin, "Update": resize,
	} {
		unary(f, processService+name, func(ctx context.Context, c call, q *processRequest) (nothing, error) {
			j, err := f.process(ctx, c.box, q.Process.PID)
			if err != nil {
				return nothing{}, err
			}
			if err = act(ctx, c, j, q); codeOf(err) == pb.CodeWrongState {
				if now, _ := c.Show(ctx, j.ID()); now != nil && !now.Active() {
					err = noProcess(q.Process.PID)
				}
			}
			return nothing{}, err
		})
	}
}

type program struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args"`
	Envs map[string]string `json:"envs"`
	Cwd  string            `json:"cwd,omitempty"`
}

type terminal struct {
	Size struct{ Cols, Rows int32 }
}

type startRequest struct {
	Process program
	PTY     *terminal
	Tag     string
	Stdin   *bool
}

// processRequest has the fields of all the calls on one process.
type processRequest struct {
	Process struct{ PID uint32 }
	PTY     terminal
	Input   struct{ Stdin, PTY []byte }
	Signal  string
}

// Clients run a command as the last argument of these.
const bash = "/bin/bash"

var loginFlags = []string{"-l", "-c"}

// absolute returns a path as the sandbox's user means it.
func absolute(name string) string {
	switch {
	case path.IsAbs(name):
		return path.Clean(name)
	case name == "~" || strings.HasPrefix(name, "~/"):
		return path.Join(home, name[1:])
	}
	return path.Join(home, name)
}

func environmentOf(box registry.Sandbox) map[string]string {
	env := map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": box.ID, "E2B_TEMPLATE_ID": templateOf(box)}
	maps.Copy(env, box.Env)
	return env
}

// requestOf returns the request for a process. Clients do not say which they leave
// running, so each goes to the background if another comes while it runs.
func requestOf(box registry.Sandbox, q *startRequest) *pb.Request {
	p := q.Process
	job := &pb.Request{
		Session: box.ID, Workspace: ownWorkspace, Image: box.Image, Env: environmentOf(box), LoginShell: true, BackgroundAfter: "0s", Wait: "0s",
		Argv: append([]string{p.Cmd}, p.Args...), OpenStdin: q.PTY == nil && (q.Stdin == nil || *q.Stdin),
	}
	maps.Copy(job.Env, p.Envs)
	if p.Cwd != "" {
		job.Cwd = absolute(p.Cwd)
	}
	// The classifier and the policy's rules must see the command itself.
	if p.Cmd == bash && len(p.Args) == 3 && slices.Equal(p.Args[:2], loginFlags) && strings.TrimSpace(p.Args[2]) != "" {
		job.Argv, job.Command = nil, p.Args[2]
	}
	if p.Cmd == bash && slices.Equal(p.Args, []string{"-i", "-l"}) && box.Image != "" {
		job.Argv = []string{"sh", "-c", "command -v bash >/dev/null && exec bash -i -l; exec sh -i -l"}
	}
	if q.PTY != nil {
		job.Tty, job.Columns, job.Rows = true, q.PTY.Size.Cols, q.PTY.Size.Rows
	}
	return job
}

// programOf reverses requestOf.
func programOf(box registry.Sandbox, job *pb.Request) program {
	p := program{Cmd: bash, Args: append(slices.Clone(loginFlags), job.Command), Envs: maps.Clone(job.Env), Cwd: job.Cwd}
	if len(job.Argv) > 0 {
		p.Cmd, p.Args = job.Argv[0], job.Argv[1:]
	}
	shared := environmentOf(box)
	maps.DeleteFunc(p.Envs, func(name, value string) bool { given, ok := shared[name]; return ok && given == value })
	return p
}

// pidOf numbers a job. The number is above any that Linux gives, so it names no other process within the sandbox.
func pidOf(id string) uint32 { return crc32.ChecksumIEEE([]byte(id))>>2 | 1<<30 }

func (f *front) start(ctx context.Context, c call, q *startRequest, send func(eventMessage) error) error {
	if q.Tag != "" {
		return unsupported("a process's tag")
	}
	request := requestOf(c.box, q)
	j, err := f.launch(ctx, c, request)
	if err != nil {
		return err
	}
	ended := func() bool { return false }
	if deadline, timed := ctx.Deadline(); timed {
		ended = time.AfterFunc(time.Until(deadline), func() {
			f.group.Go(func() { _ = signal(f.group.Context, c, j.ID(), "KILL") }) // it may have ended
		}).Stop
	}
	last, err := f.relay(ctx, c, j.ID(), request.Tty, client.Offsets{}, send)
	if last != nil && !last.Active() {
		ended()
	}
	return err
}

// launch returns once a worker has the job. A sandbox's jobs are sent one at a time, since a
// job goes to the worker of those that run, and must share their ports.
func (f *front) launch(ctx context.Context, c call, request *pb.Request) (*record.Job, error) {
	next, err := f.takeTurn(ctx, c.box.ID)
	if err != nil {
		return nil, err
	}
	defer next()
	now, err := f.open(ctx, c.box.ID) // the turn may have been long in coming
	if err != nil {
		return nil, err
	}
	rules, err := f.Policies.Of(now.account)
	if err == nil {
		err = checkOffline(c.box, rules)
	}
	if err != nil {
		return nil, err
	}
	limit := rules.Limits.Timeout
	if deadline, timed := ctx.Deadline(); timed {
		// The front ends it on time, so that the circuit breaker does not count it. This limit serves if the producer has gone by then.
		const grace = 5 * time.Second
		limit = min(limit, (max(time.Until(deadline), 0) + grace).Round(time.Millisecond))
	}
	request.Timeout = limit.String()
	lasting := context.WithoutCancel(ctx) // without its id, the job could not be canceled
	result, err := c.Run(lasting, request)
	if err != nil {
		return nil, err
	}
	if result.Error != nil && result.ExitCode == nil {
		return nil, result.Error
	}
	j, err := f.awaitWorker(ctx, &record.Job{Result: result})
	// The sandbox may have ended just before the job came, and then its end missed the job.
	if _, gone := f.open(lasting, c.box.ID); codeOf(gone) == codeGone || err != nil {
		_, _ = c.Cancel(lasting, j.ID()) // it may have ended
		return nil, cmp.Or(gone, err)
	}
	return j, nil
}

// awaitWorker returns once a job has left the queue. It refuses one that waits behind more lasting processes than the agent may have.
func (f *front) awaitWorker(ctx context.Context, j *record.Job) (*record.Job, error) {
	const lasting = 20 * time.Second
	started := func(j *record.Job) bool { return j.Result.Status != pb.StatusQueued }
	for {
		if j = f.Jobs.Wait(ctx, j, lasting, started); started(j) || ctx.Err() != nil {
			return j, ctx.Err()
		}
		if others := f.Jobs.Select(func(other *record.Job) bool {
			return other.Agent() == j.Agent() && other.Result.Status == pb.StatusRunning && time.Since(other.StartedAt.AsTime()) >= lasting
		}); len(others) > f.Config.Worker.AgentBackground {
			return j, protocol.Refusal(pb.CodeBacklogFull, "%s has %d processes that keep running, so this one cannot start; kill some, or raise worker.agent_background",
				j.Agent(), len(others))
		}
	}
}

func (f *front) takeTurn(ctx context.Context, id string) (next func(), err error) {
	mine := make(chan struct{})
	for {
		theirs, taken := f.turns.LoadOrStore(id, mine)
		if !taken {
			return func() { f.turns.Delete(id); close(mine) }, nil
		}
		select {
		case <-theirs.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (f *front) join(ctx context.Context, c call, q *processRequest, send func(eventMessage) error) error {
	j, err := f.process(ctx, c.box, q.Process.PID)
	if err != nil {
		return err
	}
	// The client may type as soon as it hears of the process, and must get the answer.
	from, err := c.Written(ctx, j.ID())
	if err == nil {
		_, err = f.relay(ctx, c, j.ID(), j.Request.Tty, from, send)
	}
	return err
}

// processes returns the jobs that a sandbox's clients have started and that have not ended.
func (f *front) processes(box registry.Sandbox) (ids []string) {
	for _, j := range f.Jobs.Select(func(j *record.Job) bool {
		return j.Request.GetSession() == box.ID && j.Agent() == box.Agent && j.Result.Active() && j.Result.Parent == nil &&
			(j.Request.Background || j.Request.BackgroundAfter != "") // which the jobs of file calls are not
	}) {
		ids = append(ids, j.ID())
	}
	return ids
}

func noProcess(pid uint32) error {
	return protocol.Refusal(pb.CodeNotFound, "there is no process with the pid %d", pid)
}

// process finds a job by its pid. It looks twice, since another producer's job shows here a moment later.
func (f *front) process(ctx context.Context, box registry.Sandbox, pid uint32) (*record.Job, error) {
	for _, wait := range []time.Duration{0, 100 * time.Millisecond} {
		routine.Sleep(ctx, wait)
		for _, id := range f.processes(box) {
			if pidOf(id) == pid {
				return f.Jobs.Get(ctx, id)
			}
		}
	}
	return nil, noProcess(pid)
}

type processInfo struct {
	Config program `json:"config"`
	PID    uint32  `json:"pid"`
}

func (f *front) listProcesses(ctx context.Context, c call, _ *nothing) (map[string][]processInfo, error) {
	list := []processInfo{}
	for _, id := range f.processes(c.box) {
		j, err := f.Jobs.Get(ctx, id)
		if err != nil {
			return nil, err
		}
		list = append(list, processInfo{programOf(c.box, j.Request), pidOf(id)})
	}
	return map[string][]processInfo{"processes": list}, nil
}

func sendInput(ctx context.Context, c call, j *record.Job, q *processRequest) error {
	return c.Input(ctx, j.ID(), append(q.Input.Stdin, q.Input.PTY...))
}

func closeStdin(ctx context.Context, c call, j *record.Job, _ *processRequest) error {
	return c.CloseInput(ctx, j.ID())
}

func resize(ctx context.Context, c call, j *record.Job, q *processRequest) error {
	return c.Resize(ctx, j.ID(), int(q.PTY.Size.Cols), int(q.PTY.Size.Rows))
}

func sendSignal(ctx context.Context, c call, j *record.Job, q *processRequest) error {
	name := map[string]string{"SIGNAL_SIGTERM": "TERM", "SIGNAL_SIGKILL": "KILL"}[q.Signal]
	if name == "" {
		return invalid("the signal is %.40q; use SIGNAL_SIGTERM or SIGNAL_SIGKILL", cmp.Or(q.Signal, "missing"))
	}
	return signal(ctx, c, j.ID(), name)
}

// signal cancels a job that has not started. After KILL, it returns once the job has ended.
func signal(ctx context.Context, c call, id, name string) error {
	now, err := c.Show(ctx, id)
	switch {
	case err != nil:
	case now.Status == pb.StatusQueued:
		_, err = c.Cancel(ctx, id)
	default:
		if err = c.Signal(ctx, id, name); err == nil && name == "KILL" {
			_, err = c.Settle(ctx, id, 10*time.Second)
		}
	}
	return err
}
