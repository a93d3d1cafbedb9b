package guest

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/worker/internal/watch"
	"github.com/airlock/airlock/worker/internal/wire"
)

// Making and removing directories is most of what a container costs Linux, and a new overlay has to look
// each name up again. So in the namespace lane a mount that a job has left as it was serves the next job too.

const (
	// maxCopies bounds the directories in an upper one that counts as untouched.
	maxCopies = 16
	// worthWatching is how long a job must have run for its lookups to be worth keeping.
	worthWatching = 10 * time.Millisecond
	// clockSlack is more than a file's time can lag behind the clock.
	clockSlack = 12 * time.Millisecond
	keptPoint  = "/point"
)

// keptMount is an overlay in the guest's own namespace, or a wire.Disk. It is bound into each container.
type keptMount struct {
	wire.Mount
	home string
	// emptied is when it last had no lookups cached, and lent when its latest container was made.
	emptied, lent time.Time
	// copies are the directories that were copied up with no lasting change, as for git's lock. The root and parents come first.
	copies []copiedDir
	// names, if set, tells whether the cached lookups still hold.
	names       *watch.Names
	unwatchable bool
	// planted has the change times of all that a Disk starts with.
	planted []int64
}

type copiedDir struct {
	rel string
	unix.Stat_t
}

func (o *keptMount) upper() string { return o.home + "/upper" }
func (o *keptMount) point() string { return o.home + keptPoint }

// keep returns the mounts for the next container by their index in its layout, and the homes of those
// that are done with. What it leaves out, the container mounts for itself and reports on.
func (g *guest) keep(last *container, r *wire.Request) (kept map[int]*keptMount, done []string) {
	if g.boot.GVisor || !canForget() {
		return nil, nil
	}
	kept = map[int]*keptMount{}
	for i, o := range last.kept {
		if r.Same && o.renew(last, i, r.Watches) == nil {
			kept[i] = o
			continue
		}
		o.unwatch()
		done = append(done, o.home)
	}
	for i, m := range r.Prepare.Mounts {
		if kept[i] != nil || !r.Same || !m.OnDisk() || m.Indirect || len(m.Files) > 0 {
			continue
		}
		o := &keptMount{Mount: m, home: wire.ScratchDir + "/" + strconv.Itoa(g.containers) + "-" + strconv.Itoa(i), emptied: time.Now(), lent: time.Now()}
		if o.create() == nil {
			kept[i] = o
		} else {
			done = append(done, o.home)
		}
	}
	return kept, done
}

func (o *keptMount) create() (err error) {
	if o.Kind == wire.Disk {
		err = errors.Join(unix.Mkdir(o.home, 0o700), unix.Mkdir(o.upper(), o.Mode), plant(o.upper(), o.Mount))
		o.planted = o.changeTimes()
		return err
	}
	if err = os.MkdirAll(o.point(), 0o700); err == nil {
		_, err = mountOverlay(o.Mount, o.upper(), o.point(), false)
	}
	if o.copies = []copiedDir{{rel: "."}}; err == nil && o.Kind == wire.Overlay {
		err = unix.Lstat(o.upper(), &o.copies[0].Stat_t)
	}
	return err
}

var errTouched = errors.New("the job may have changed the mount")

// renew readies the mount for another container.
func (o *keptMount) renew(last *container, index, watches int) error {
	if o.Kind == wire.Disk {
		// A change just after the planting might have the same time.
		if last.used && slices.Max(o.planted) > last.began.Add(-clockSlack).UnixNano() || !slices.Equal(o.planted, o.changeTimes()) {
			return errTouched
		}
		return nil
	}
	if o.Kind == wire.Overlay {
		copies, plain := o.findCopies()
		if u := slices.IndexFunc(last.uppers, func(u upperDir) bool { return u.mount == index }); !plain || u < 0 || last.uppers[u].baseline != nil {
			return errTouched
		}
		o.copies = copies
	}
	hostsAlone := o.Kind == wire.Overlay && o.Delta == "" && o.Base == "" && fspath.Within(o.Source, wire.SourceDir)
	if o.names == nil && hostsAlone && !o.unwatchable && watches > 0 && last.ran >= worthWatching {
		o.names = watch.NewNames(o.Source, o.emptied.Add(-clockSlack), watches, 2*last.ran)
	} else if o.names == nil || !o.names.Hold(o.point()) {
		if err := o.forget(); err != nil {
			return err
		}
	}
	o.lent = time.Now()
	o.copyTimes()
	return nil
}

// refresh forgets what was looked up, unless that is sure to hold. Until a job is due, it waits for the host to settle.
func (o *keptMount) refresh(due bool) (err error) {
	if o.names != nil && (due || o.names.Settled()) && !o.names.Hold(o.point()) {
		err = o.forget()
	}
	if o.names == nil {
		o.emptied = time.Now()
	} else if due {
		o.copyTimes()
	}
	return err
}

func (o *keptMount) unwatch() {
	if o.names != nil {
		o.names.Close()
		o.names, o.unwatchable = nil, o.names.Hopeless()
	}
}

// forget makes the overlay as good as new. Nothing in it may be open.
func (o *keptMount) forget() (err error) {
	o.unwatch()
	for _, dir := range slices.Backward(o.copies[1:]) {
		err = errors.Join(err, unix.Rmdir(o.upper()+"/"+dir.rel))
	}
	o.copies, o.emptied = o.copies[:1], time.Now()
	return errors.Join(err, dropLookups(unix.AT_FDCWD, o.point()))
}

// copyTimes gives the directories that lie over the host's the times that those have now.
func (o *keptMount) copyTimes() {
	for i, dir := range o.copies {
		if st, ok := lowerDir(o.Mount, dir.rel); ok && setTimes(o.upper()+"/"+dir.rel, &st) == nil {
			o.copies[i].Mtim = st.Mtim
		}
	}
	if len(o.Entries) == 0 {
		return
	}
	for _, rel := range append(waysTo(o.Entries), ".") {
		if st, ok := lowerDir(o.Mount, rel); ok {
			_ = setTimes(o.upper()+"e/"+rel, &st) // an older time does no harm
		}
	}
}
