package monitor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/job"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/registry"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// A session's own workspace is on its pool's disk. The monitor checks and records each verb, and a worker does the rest.

// filesWait bounds a verb on a worker that is alive. Hashing a large file takes the longest.
const filesWait = 10 * time.Minute

func (m *monitor) files(ctx context.Context, c call) (proto.Message, error) {
	if err := checkFiles(c); err != nil {
		return nil, err
	}
	rules, err := m.Policies.Of(c.user)
	if err != nil {
		return nil, err
	}
	if c.verb == protocol.VerbDrop {
		// Check that there is a workspace to drop, before the session's jobs are ended.
		if _, err := m.askPool(ctx, c, protocol.VerbStat, rules); err != nil {
			return nil, err
		}
	}
	action, lines := m.fileEvents(c)
	if err := m.recordFiles(ctx, c, rules, action, lines); err != nil {
		return nil, err
	}
	if c.verb == protocol.VerbRead && len(lines) > 0 {
		m.reading.Put(readKey(c, c.Files[0]), time.Now(), 1000) // a file's later pieces come first in their calls
	}
	if c.verb == protocol.VerbDrop {
		if _, err := m.endSession(ctx, c); err != nil {
			return nil, err
		}
	}
	list, err := m.askPool(ctx, c, c.verb, rules)
	if err != nil && (len(lines) > 0 || c.verb == protocol.VerbWrite) {
		m.Jobs.CountAdmin(&record.Admin{Actor: c.user.Name, Action: action + "_failed", Subject: c.Session, Detail: err.Error()}, c.user.Name)
	}
	return list, err
}

// checkFiles validates a call's files. A file that the call names by its path is added to them.
func checkFiles(c call) error {
	if c.user.Role != registry.Agent || c.Agent != "" && c.Agent != c.user.Name {
		return protocol.Refusal(pb.CodeForbidden, "only its own agent can reach a session's files, and this is the %s %s", c.user.Role, c.user.Name)
	}
	if refusal := protocol.CheckSession(c.Session); refusal != nil && c.verb != protocol.VerbWorkspaces {
		return refusal
	}
	if len(c.Files) == 0 && (c.verb == protocol.VerbStat || c.verb == protocol.VerbRead) {
		c.Files = []*pb.File{{Path: c.Path, Offset: c.Offset}}
	}
	data, longest := 0, max(len(c.Path), len(c.To))
	for _, file := range c.Files {
		data, longest = data+len(file.Data), max(longest, len(file.Path), len(file.LinkTarget), len(file.MovedFrom))
	}
	switch {
	case len(c.Files) > protocol.MaxFiles || data > protocol.MaxData || longest > protocol.MaxPath:
		return protocol.Refusal(pb.CodeTooLarge, "a message holds %d files and %s of data, and a path %d bytes",
			protocol.MaxFiles, text.Bytes(protocol.MaxData), protocol.MaxPath)
	case c.verb == protocol.VerbWrite && len(c.Files) == 0:
		return protocol.Refusal(pb.CodeInvalidRequest, `write needs files, as in {"session": "s", "files": [{"path": "hi.txt", "data": "aGkK"}]}`)
	case c.Depth < 0:
		return protocol.Refusal(pb.CodeInvalidRequest, "depth must not be negative")
	case c.user.Paused != "" && slices.Contains([]protocol.Verb{protocol.VerbOpen, protocol.VerbWrite, protocol.VerbMove}, c.verb):
		return c.user.PausedRefusal()
	}
	return nil
}

func readKey(c call, file *pb.File) [3]string { return [3]string{c.user.Name, c.Session, file.Path} }

// fileEvents says what a call does, in a line for each file. Its lines are empty for what neither changes a file nor hands one out,
// and for the next piece of a file whose reading is on record.
func (m *monitor) fileEvents(c call) (action string, lines []string) {
	switch c.verb {
	case protocol.VerbOpen:
		return record.WorkspaceOpen, []string{text.Line(cmp.Or(c.To, c.Path))}
	case protocol.VerbDrop:
		return record.WorkspaceDrop, []string{""}
	case protocol.VerbMove:
		return record.Push, []string{fmt.Sprintf("move %q to %q", c.Path, c.To)}
	case protocol.VerbList:
		if c.Hashes && c.After == "" { // a pull that only deletes reads nothing but this listing
			lines = []string{fmt.Sprintf("list %q", cmp.Or(c.Path, "."))}
		}
	case protocol.VerbRead:
		for _, file := range c.Files {
			if file.Offset <= 0 || time.Since(m.reading.Get(readKey(c, file))) > time.Minute {
				lines = append(lines, fmt.Sprintf("read %q", file.Path))
			}
		}
	case protocol.VerbWrite:
		for _, file := range c.Files {
			if !file.More {
				lines = append(lines, describeWrite(file))
			}
		}
		return record.Push, lines
	}
	return record.Pull, lines
}

func describeWrite(file *pb.File) string {
	switch file.Kind {
	case pb.KindNone:
		return fmt.Sprintf("remove %q", file.Path)
	case pb.KindDirectory:
		return fmt.Sprintf("mkdir %q", file.Path)
	case pb.KindSymlink:
		return fmt.Sprintf("link %q to %q", file.Path, file.LinkTarget)
	}
	if file.MovedFrom != "" {
		return fmt.Sprintf("move %q to %q", file.MovedFrom, file.Path)
	}
	hash := file.Hash
	if hash == "" && file.Offset == 0 {
		hash, _, _ = protocol.Hash(bytes.NewReader(file.Data)) // reading memory cannot fail
	}
	return strings.TrimSpace(fmt.Sprintf("write %q, %d bytes %.80s", file.Path, file.Offset+int64(len(file.Data)), text.Line(hash)))
}

// recordFiles puts a call in the audit, where it counts toward the agent's rate as a job does.
func (m *monitor) recordFiles(ctx context.Context, c call, rules *registry.Policy, action string, lines []string) error {
	const perEvent = 7 << 10
	event := &record.Admin{Actor: c.user.Name, Action: action, Subject: c.Session}
	if len(lines) == 0 {
		return nil
	}
	if c.verb != protocol.VerbDrop { // a drop frees space, so it must work on a full disk
		if err := m.CheckLogSpace(ctx); err != nil {
			return err
		}
	}
	if err := m.RateLimit(ctx, c.user.Name, rules); err != nil {
		return err
	}
	for len(lines) > 0 {
		n := 1
		for size := len(lines[0]); n < len(lines) && size+len(lines[n]) < perEvent; n++ {
			size += len(lines[n]) + 1
		}
		event.Detail, lines = strings.Join(lines[:n], "\n"), lines[n:]
		if err := m.Jobs.RecordAdmin(ctx, event); err != nil {
			return err
		}
	}
	return nil
}

// askPool passes a verb to the worker on which the session's jobs run, since only that has their latest changes. If
// none runs, any worker will do; the same one is tried first each time, as it remembers hashes.
func (m *monitor) askPool(ctx context.Context, c call, verb protocol.Verb, rules *registry.Policy) (*pb.FileList, error) {
	var workers []string
	for _, n := range m.Fleet.Workers(rules.Pool) {
		workers = append(workers, n.Id)
	}
	if len(workers) > 0 {
		first := crc32.ChecksumIEEE([]byte(c.user.Name+" "+c.Session)) % uint32(len(workers))
		workers = slices.Concat(workers[first:], workers[:first])
	}
	running, _ := m.inSession(c) // none without a session
	if i := slices.IndexFunc(running, func(j *record.Job) bool { return job.PhaseOf(j) == job.Running && slices.Contains(workers, j.Worker) }); i >= 0 {
		workers = slices.Insert(workers, 0, running[i].Worker)
	}
	asked := &work.Files{Verb: string(verb), Agent: c.user.Name, Request: c.JobRequest, Policy: rules.Canonical}
	for _, worker := range workers {
		if list, err := m.askWorker(ctx, worker, asked); !errors.Is(err, nats.ErrNoResponders) {
			return list, err
		}
	}
	return nil, protocol.Retryable(pb.CodeUnavailable, time.Second, "the session's files are in the pool %q, where no worker runs", rules.Pool)
}

// askWorker waits for the answer only while the worker lives.
func (m *monitor) askWorker(ctx context.Context, worker string, asked *work.Files) (*pb.FileList, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		for began := time.Now(); routine.Sleep(ctx, 250*time.Millisecond); {
			if m.Fleet.Dead(worker, began) {
				cancel()
			}
		}
	}()
	list := &pb.FileList{}
	err := bus.Call(ctx, m.Conn, work.FileVerbs(worker), filesWait, asked, list)
	if errors.Is(err, context.Canceled) {
		err = protocol.Retryable(pb.CodeUnavailable, 100*time.Millisecond, "the worker %s has gone", worker)
	}
	return list, err
}
