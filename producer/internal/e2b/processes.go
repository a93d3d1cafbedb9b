package e2b

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/producer/client"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

const processService = "/process.Process/"

func (f *front) routeProcesses() {
	keepAlive := eventMessage{processEvent{KeepAlive: &nothing{}}}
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

func environmentOf(box registry.FrontSession) map[string]string {
	env := map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": box.ID, "E2B_TEMPLATE_ID": templateOf(box)}
	maps.Copy(env, box.Env)
	return env
}

// requestOf returns the request for a process. Clients do not say which they leave
// running, so each goes to the background if another comes while it runs.
func requestOf(c call, q *startRequest) *pb.Request {
	box, p := c.box, q.Process
	job := &pb.Request{
		Session: box.ID, Workspace: ownWorkspace, Image: box.Image, Env: environmentOf(box), LoginShell: true, BackgroundAfter: "0s", Wait: "0s",
		Argv: append([]string{p.Cmd}, p.Args...), OpenStdin: q.PTY == nil && (q.Stdin == nil || *q.Stdin),
	}
	if c.home != userHome {
		job.Env["HOME"], job.Cwd = c.home, c.home
	}
	maps.Copy(job.Env, p.Envs)
	if p.Cwd != "" {
		job.Cwd = c.absolute(p.Cwd)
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
func programOf(box registry.FrontSession, job *pb.Request) program {
	p := program{Cmd: bash, Args: append(slices.Clone(loginFlags), job.Command), Envs: maps.Clone(job.Env), Cwd: job.Cwd}
	if len(job.Argv) > 0 {
		p.Cmd, p.Args = job.Argv[0], job.Argv[1:]
	}
	shared := environmentOf(box)
	maps.DeleteFunc(p.Envs, func(name, value string) bool { given, ok := shared[name]; return ok && given == value })
	return p
}

// nextPID counts through the ids that a request may have, as a kernel does.
func (f *front) nextPID(ctx context.Context, box registry.FrontSession) (int32, error) {
	const ids = protocol.MaxPID - protocol.MinPID + 1
	for range ids {
		n, err := f.Queue.Next(ctx, box.Agent, box.ID, box.StartedAt.Add(f.Config.Review.SessionIdle))
		pid := protocol.MinPID + int32((n-1)%ids)
		if err != nil || !slices.ContainsFunc(f.processes(box), func(j joblog.Seen) bool { return j.Request.Pid == pid }) {
			return pid, err
		}
	}
	return 0, protocol.Refusal(pb.CodeBacklogFull, "the sandbox has %d unfinished commands, which is the limit", ids)
}

func (f *front) start(ctx context.Context, c call, q *startRequest, send func(eventMessage) error) error {
	if q.Tag != "" {
		return unsupported("a process's tag")
	}
	request := requestOf(c, q)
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
	last, err := f.relay(ctx, c, j.ID(), request, client.Offsets{}, send)
	if last != nil && !last.Active() {
		ended()
	}
	return err
}

// launch numbers a request, and returns once a worker has its job.
func (f *front) launch(ctx context.Context, c call, request *pb.Request) (*record.Job, error) {
	err := checkOffline(c.box, c.rules)
	if err == nil {
		request.Pid, err = f.nextPID(ctx, c.box)
	}
	if err != nil {
		return nil, err
	}
	limit := c.rules.Limits.Timeout
	if deadline, timed := ctx.Deadline(); timed {
		// The front ends the job at its time-out, so that the circuit breaker does not count it. This limit serves if the producer has gone by then.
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
	j, err := f.awaitWorker(ctx, &record.Job{Result: result}, c.rules.Limits)
	// If the sandbox ended just before this job was recorded, ending it did not cancel the job.
	if _, gone := f.open(lasting, c.box.ID); codeOf(gone) == codeGone || err != nil {
		_, _ = c.Cancel(lasting, j.ID()) // it may have ended
		return nil, cmp.Or(gone, err)
	}
	return j, nil
}

// awaitWorker returns once a job has left the queue. It refuses one that waits behind more lasting processes than there may be.
func (f *front) awaitWorker(ctx context.Context, j *record.Job, limits policy.Limits) (*record.Job, error) {
	const lasting = 20 * time.Second
	started := func(j *record.Job) bool { return j.Result.Status != pb.StatusQueued }
	for {
		if j = f.Jobs.Wait(ctx, j, lasting, started); started(j) || ctx.Err() != nil {
			return j, ctx.Err()
		}
		others := f.Jobs.Select(func(other *record.Job) bool {
			return other.Agent() == j.Agent() && other.Result.Status == pb.StatusRunning && time.Since(other.StartedAt.AsTime()) >= lasting
		})
		all := len(others)
		here := len(slices.DeleteFunc(others, func(other joblog.Seen) bool { return other.Result.GetSession() != j.Result.GetSession() }))
		if all > limits.BackgroundJobs() || here > policy.SessionBackground {
			return j, protocol.Refusal(pb.CodeBacklogFull, "%s has %d processes that keep running, %d of them in this sandbox; it may have %d (limits.background), and %d in each: kill some",
				j.Agent(), all, here, limits.BackgroundJobs(), policy.SessionBackground)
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
		_, err = f.relay(ctx, c, j.ID(), j.Request, from, send)
	}
	return err
}

// processes returns the jobs that a sandbox's clients have started and that have not ended.
func (f *front) processes(box registry.FrontSession) []joblog.Seen {
	return f.Jobs.Select(func(j *record.Job) bool {
		return j.Request.GetSession() == box.ID && j.Agent() == box.Agent && j.Result.Active() && j.Request.Pid != 0
	})
}

func noProcess(pid uint32) error {
	return protocol.Refusal(pb.CodeNotFound, "there is no process with the pid %d", pid)
}

// process finds a job by its pid. It looks twice, since another producer's job shows here a moment later.
func (f *front) process(ctx context.Context, box registry.FrontSession, pid uint32) (*record.Job, error) {
	for _, wait := range []time.Duration{0, 100 * time.Millisecond} {
		routine.Sleep(ctx, wait)
		for _, seen := range f.processes(box) {
			if uint32(seen.Request.Pid) == pid {
				return f.Jobs.Get(ctx, seen.ID())
			}
		}
	}
	return nil, noProcess(pid)
}

type processInfo struct {
	Config program `json:"config"`
	PID    int32   `json:"pid"`
}

func (f *front) listProcesses(ctx context.Context, c call, _ *nothing) (map[string][]processInfo, error) {
	list := []processInfo{}
	for _, seen := range f.processes(c.box) {
		j, err := f.Jobs.Get(ctx, seen.ID())
		if err != nil {
			return nil, err
		}
		list = append(list, processInfo{programOf(c.box, j.Request), j.Request.Pid})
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
