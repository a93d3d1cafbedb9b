//go:build linux

package worker

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/airlock/airlock/internal/caller"
	"github.com/airlock/airlock/internal/disk"
	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/protocol"
	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
	"github.com/airlock/airlock/internal/work"
	pb "github.com/airlock/airlock/proto/airlock/v1"
	"github.com/airlock/airlock/worker/internal/changeset"
	"github.com/airlock/airlock/worker/internal/difference"
	"github.com/airlock/airlock/worker/internal/images"
	"github.com/airlock/airlock/worker/internal/sandbox"
	"github.com/airlock/airlock/worker/internal/session"
	"github.com/airlock/airlock/worker/internal/syscalls"
)

// imageMount is the mount that an image is. What a job writes there goes to its session or nowhere, never to a host.
const imageMount = "/"

// imageRoot is a job's image as this worker has it. It is zero for a job without one.
type imageRoot struct {
	sandbox.Image
	// delta has what the job's session has changed in it, and is "" without a session.
	delta   session.Root
	release func()
}

func (i imageRoot) used() bool { return i.Dir != "" }

// close lets the image be collected. Its job's sandbox must have ended.
func (i imageRoot) close() {
	if i.used() {
		i.release()
	}
}

// enterImage adds the job's image to a plan with resolved mounts.
func (w *worker) enterImage(r *run, p plan) (_ plan, err error) {
	image := p.job.Image
	if image == nil {
		if p.session != nil {
			if names := p.session.Images(); len(names) > 0 {
				p.told = []string{"it named no image, and so did not run in " + strings.Join(names, " or ") + " as its session has before"}
			}
		}
		return p, nil
	}
	if image.Architecture != runtime.GOARCH {
		return p, protocol.Refusal(pb.CodeSandboxFailed, "the image %s is for %s and its worker is %s; the operator can add it again with --arch",
			image.Name, image.Architecture, runtime.GOARCH)
	}
	p.image.Dir, p.image.release, err = w.images.Hold(r.command, image, func() (io.Reader, error) { return w.fetchImage(r, image) })
	if err != nil && r.command.Err() != nil {
		return p, nil // no sandbox starts for it now, and it ends as any canceled job does
	}
	if err == nil && p.session != nil {
		p.image.delta, p.told, err = w.enterRoot(r.ctx, *p.session, image)
	}
	if err != nil {
		return p, err
	}
	p.image.UID, p.image.GID = image.User.GetUid(), image.User.GetGid()
	p.image.Shell, p.mounts = sandbox.FindShell(p.image.Dir, string(p.image.delta)), withoutToolchains(p.mounts)
	return p, nil
}

// enterRoot readies a session's delta over an image, and says what earlier jobs wrote that it does not have.
func (w *worker) enterRoot(ctx context.Context, s session.Session, image *record.Image) (_ session.Root, told []string, err error) {
	root, replaced, err := s.Root(image)
	if err != nil {
		return "", nil, err
	}
	if replaced {
		told = append(told, "the image "+image.Name+" was replaced, so it does not have what the session installed in the earlier one")
	}
	undone, dropped, err := root.Settle(ctx, w.lookupNow(ctx))
	if undone != "" {
		told = append(told, "job "+undone+" was not applied, so what it and later jobs changed in the image was taken back")
	}
	if dropped != "" {
		told = append(told, "job "+dropped+" had a harm finding or was not applied, so what it changed in the image was dropped")
	}
	return root, told, err
}

// leaveRoot stores what a job changed in its session's image if it is wanted, on the terms of the agent's cache.
func (w *worker) leaveRoot(ctx context.Context, p plan, written *collector, j *record.Job, wanted bool) error {
	spool := written.spools[imageMount]
	delete(written.spools, imageMount)
	switch {
	case spool == "":
		return nil
	case wanted:
		return p.image.delta.Keep(ctx, w.store.SpoolFile(spool), p.image.Dir, j)
	}
	return p.image.delta.Drop(w.store.SpoolFile(spool), j)
}

// withoutToolchains leaves of the host only what the policy lists. What is denied or protected stays so.
func withoutToolchains(m policy.Mounts) policy.Mounts {
	m.Read = slices.DeleteFunc(slices.Clone(m.Listed), func(dir string) bool { return fspath.WithinAny(dir, m.Write) })
	m.Links = slices.DeleteFunc(slices.Clone(m.Links), func(link policy.Link) bool {
		return !slices.ContainsFunc(m.Listed, func(dir string) bool { return fspath.Within(dir, link.Target) || fspath.Within(link.Target, dir) })
	})
	m.Env, m.Caches, m.Settings, m.HomeReadOnly = nil, nil, nil, false
	return m
}

// fetchImage returns an image's archive, which a monitor hands over piece by piece.
func (w *worker) fetchImage(r *run, image *record.Image) (io.Reader, error) {
	room := func() int64 { return disk.Of(w.Config.Worker.RunDir).Room() }
	if lacking := image.Bytes - room(); lacking > 0 && lacking <= w.images.Spare() {
		w.evictImages()
	}
	if room() < image.Bytes {
		return nil, protocol.Refusal(pb.CodeDiskFull, "the image %s takes %s, and its worker's disk has no room for it (%s)",
			image.Name, text.Bytes(image.Bytes), disk.Of(w.Config.Worker.RunDir))
	}
	w.Log.Info("unpacking an image", "image", image.Name, "digest", image.Digest, "bytes", image.Bytes)
	var next int64
	piece := &work.ImagePiece{}
	return readerFunc(func(into []byte) (int, error) {
		for ; len(piece.Data) == 0; next++ {
			if next == image.Pieces {
				return 0, io.EOF
			}
			if err := w.callRetrying(r.command, work.OnImagePiece, &work.ImagePiece{Run: r.name, Number: next}, piece); err != nil {
				return 0, err
			}
		}
		n := copy(into, piece.Data)
		piece.Data = piece.Data[n:]
		return n, nil
	}), nil
}

func (w *worker) onImagesChanged(*nats.Msg) { w.group.Go(func() { w.collectImages(w.group.Context) }) }

// collectImages removes the unpacked images that the operator has removed or replaced, and what sessions changed in them.
func (w *worker) collectImages(ctx context.Context) {
	added, at := &work.Images{}, time.Now()
	if w.call(ctx, work.OnImages, &work.Images{}, added) != nil {
		return // without an answer, they are looked at the next time
	}
	err := w.images.Collect(added.Archives)
	for _, agent := range w.agents() {
		err = errors.Join(err, session.CollectRoots(w.agentDir(agent), added.Archives, at, func(name string) bool { return w.sessionInUse(agent, name) }))
	}
	w.warn(err, "could not remove an image")
}

// evictImages makes room by removing every image that no job is using. Each can be unpacked again.
func (w *worker) evictImages() {
	w.warn(w.images.Collect(nil), "could not remove an image")
}

// jobHome is the HOME that the job is given.
func (p plan) jobHome() string {
	switch {
	case p.ownHome():
		return p.state.Own
	case !p.image.used():
		return p.home
	}
	home := images.Home
	if own := p.job.Image.User.GetHome(); len(own) > 1 {
		home = own
	}
	for _, pair := range p.job.Image.Env {
		if dir, ok := strings.CutPrefix(pair, "HOME="); ok && path.IsAbs(dir) {
			home = path.Clean(dir)
		}
	}
	if fspath.WithinAny(home, p.mounts.Read) || fspath.WithinAny(home, p.mounts.Write) {
		return "/tmp" // the host's directory of that name covers it
	}
	return home
}

// imageEnvironment lists the variables that a job in an image starts from. Of its caller's harmless ones, the
// image's own win, and the locale is left out, since the image may not have it.
func (p plan) imageEnvironment() []string {
	var harmless, listed []string
	for name, value := range p.job.Request.CallerEnv {
		switch {
		case policy.NamesToolchain(name):
		case !caller.Harmless(name, value):
			listed = append(listed, name+"="+value)
		case !strings.HasPrefix(name, "LANG") && !strings.HasPrefix(name, "LC_"):
			harmless = append(harmless, name+"="+value)
		}
	}
	name := "root"
	if u := p.job.Image.User; u != nil {
		name = cmp.Or(u.Name, strconv.Itoa(int(u.Uid)))
	}
	user := []string{"USER=" + name, "LOGNAME=" + name, "SHELL=" + cmp.Or(p.image.Shell, "/bin/sh")}
	defaults := sandbox.Environment(p.jobHome())
	if slices.ContainsFunc(p.job.Image.Env, func(pair string) bool { return strings.HasPrefix(pair, "LANG=") }) {
		defaults = slices.DeleteFunc(defaults, func(pair string) bool { return strings.HasPrefix(pair, "LC_CTYPE=") })
	}
	env := slices.Concat(defaults, user, harmless, p.job.Image.Env, []string{"HOME=" + p.jobHome()}, listed)
	if !p.rules.Sandbox.Network.None() {
		env = withJavaTrust(env)
	}
	return env
}

// start is where a job starts that names no directory: its workspace, or if it has none, its image's WORKDIR.
func (p plan) start() string {
	dir := p.job.Image.GetDirectory()
	if dir == "" || !p.scratch() || p.state.Own != "" || fspath.WithinAny(dir, []string{"/tmp", "/dev", "/proc"}) {
		return p.workspace()
	}
	return dir
}

// watchImage is watchDifferences for a job in an image.
func (p plan) watchImage() (func(syscalls.Event, syscalls.Judgement), func(*execution) []string) {
	watch := &difference.Image{Home: p.jobHome(), Workspace: p.workspace(), Kept: p.session != nil}
	if !p.scratch() {
		watch.Near = slices.DeleteFunc([]string{p.home, path.Dir(p.workspace())}, func(dir string) bool { return dir == "/" })
	}
	return watch.Observe, func(*execution) []string { return watch.Sentences() }
}

// lacksShell says why the job's command cannot be a script, or returns "".
func (p plan) lacksShell() string {
	switch {
	case !p.rules.Sandbox.Shell:
		return "the policy allows no shell"
	case p.image.used() && p.image.Shell == "":
		return "the image has no shell"
	}
	return ""
}

// merge keeps a spool of what the job has changed in a mount that its session shares.
func (p plan) merge(ctx context.Context, mount, spoolFile string) error {
	if mount == imageMount {
		return changeset.MergeOver(ctx, spoolFile, string(p.image.delta), p.image.Dir, "")
	}
	return p.session.Merge(ctx, spoolFile, p.shared()[mount], p.rules.Limits.Disk)
}

// boundShared makes what a running job shares of its root or own workspace count against its agent's storage. It goes
// to the ledger at once, which is measured anew when it seems full, since a log may be shared a thousand times.
func (l *live) boundShared(mount string, share collectFunc) collectFunc {
	if mount != imageMount && !l.follower.plan.scratch() {
		return share
	}
	w, r := l.w, l.segment.run
	return func(mount string, upper io.Reader) error {
		before := r.stored.changes.Load()
		err := w.boundChanges(r, l.follower.plan, share)(mount, upper)
		if err != nil {
			l.stop("what it changed could not be kept: " + err.Error()) // the sandbox will not send it again
		}
		return errors.Join(err, w.ledger(r.agent).Add(r.ctx, "", r.stored.changes.Swap(before)-before))
	}
}
