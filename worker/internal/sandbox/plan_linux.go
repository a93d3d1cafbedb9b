package sandbox

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/internal/lane"
	"github.com/airlock/airlock/worker/internal/syscalls"
	"github.com/airlock/airlock/worker/internal/wire"
)

// plan is how a Spec and a job's deltas are shown, given the host's paths as they are now.
type plan struct {
	lane lane.Lane
	// laneReason says why lane is not the Spec's.
	laneReason string
	// sources are bound when a sandbox starts. Other sources need another sandbox.
	sources []source
	// layout and stamp, the paths that mounting it looks up, decide whether a prepared container will do.
	layout wire.Layout
	stamp  []identity
	// rootChanged does too: a container keeps what it has looked up in the delta of an image.
	rootChanged time.Time
	// bare says that no shell is to be started ahead of the job.
	bare bool
	// collected names, by their index in the layout, the mounts whose upper directories the job may return.
	collected map[int]string
	writable  []string
	view      syscalls.View
	shells    []string // hidden
}

type source struct {
	path     string
	dev, ino uint64
}

func (p *plan) sameContainer(q *plan) bool {
	return q != nil && slices.Equal(p.stamp, q.stamp) && p.rootChanged.Equal(q.rootChanged) && reflect.DeepEqual(p.layout, q.layout)
}

// host is what planning needs to know of the machine.
type host struct {
	dir    string            // the manager's own, resolved
	etc    string            // the minimal /etc
	mounts map[string]string // file system types by mount point
	// foreign reports whether a tree has files that are not of the worker's own user and group.
	foreign func(root string) bool
}

// node is a mount that is being planned.
type node struct {
	wire.Mount
	hostSource, hostDelta string
	name                  string // for Job.Collect
	private               bool
}

// place is the path by which the node is ordered and held.
func (n *node) place() string {
	if len(n.Files) > 0 {
		return path.Join(n.Path, n.Files[0])
	}
	return n.Path
}

type planner struct {
	plan
	host
	spec  *Spec
	seen  snapshot
	nodes []*node
	links []link
	deny  []string // resolved
	own   []string // Airlock's own directories, resolved
	home  string
}

var (
	systemPaths = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"}
	shellDirs   = []string{"/usr/bin", "/bin", "/usr/local/bin", "/usr/sbin", "/sbin"}
	shellNames  = strings.Fields("sh bash rbash dash ash zsh zsh5 ksh ksh93 mksh csh tcsh bsd-csh fish yash busybox toybox nu elvish pwsh")
	// pseudoTypes are file systems that hold no files of a user's.
	pseudoTypes = strings.Fields("proc sysfs devtmpfs devpts cgroup cgroup2 nsfs autofs mqueue binfmt_misc rpc_pipefs bpf tracefs debugfs")
)

// makePlan reads the host's paths, and changes nothing.
func makePlan(h host, spec *Spec, deltas, private map[string]string) (*plan, error) {
	p := &planner{host: h, spec: spec, seen: snapshot{}}
	p.lane, p.collected = spec.Lane, map[int]string{}
	p.home, p.links = p.seen.resolve(spec.Home)
	p.own = []string{h.dir}
	if spec.StateDir != "" {
		state, _ := p.seen.resolve(spec.StateDir)
		p.own = append(p.own, state)
	}
	p.findDenied()
	p.nodes = []*node{
		{Mount: wire.Mount{Path: "/", Kind: wire.Frame, Mode: 0o755, Entries: []wire.Entry{{Path: "proc"}}}},
		{Mount: wire.Mount{Path: "/dev", Kind: wire.Devices}},
		{Mount: wire.Mount{Path: "/dev/shm", Kind: wire.Memory, Mode: 0o1777}},
		{Mount: wire.Mount{Path: RunDir, Kind: wire.Memory, Mode: 0o700}},
	}
	if err := p.addImage(private["/"]); err != nil {
		return nil, err
	}
	if err := p.addWritable(deltas); err != nil {
		return nil, err
	}
	p.admitForeign()
	readable := p.addReadable()
	if err := p.addPrivate(private, deltas, readable); err != nil {
		return nil, err
	}
	if err := p.addBelow(private, deltas, readable); err != nil {
		return nil, err
	}
	slices.SortStableFunc(p.nodes, func(a, b *node) int { return cmp.Compare(a.place(), b.place()) })
	p.finishImage()
	p.addMountPoints()
	p.addMasks()
	p.addLinks()
	p.addCovers()
	p.finish()
	return &p.plan, nil
}

func (p *planner) findDenied() {
	p.view.Deny, p.view.Subprocess = slices.Clone(p.spec.Deny), p.spec.Subprocess
	if !p.spec.Shell {
		for _, dir := range shellDirs {
			for _, name := range shellNames {
				if shell := dir + "/" + name; p.seen.at(shell).exists() {
					p.shells = append(p.shells, shell)
				}
			}
		}
	}
	for _, name := range slices.Concat(p.spec.Deny, p.shells, p.own[:1]) {
		if resolved, _ := p.seen.resolve(name); resolved != "" {
			p.deny = append(p.deny, resolved)
		}
	}
	p.deny = outermost(append(p.deny, p.own...))
	p.view.Deny = slices.Concat(p.view.Deny, p.shells, p.deny)
}

// admit resolves a listed path, or returns "" for one that is not to be shown.
func (p *planner) admit(name string, writable []string) string {
	resolved, links := p.seen.resolve(name)
	// An agent may have made a link within a writable path, so such a link grants no further access.
	if resolved == "" || slices.ContainsFunc(links, func(l link) bool { return fspath.WithinAny(path.Dir(l.path), writable) }) {
		return ""
	}
	reserved := fspath.WithinAny(resolved, []string{"/proc", "/sys", "/dev", RunDir}) && !strings.HasPrefix(resolved, "/dev/shm/")
	if id := p.seen.at(resolved); reserved || fspath.WithinAny(resolved, p.deny) || id.exists() && !id.isDir() && !id.isRegular() {
		return ""
	}
	p.links = append(p.links, links...)
	return resolved
}

func (p *planner) addWritable(deltas map[string]string) error {
	listed := outermost(p.spec.Write)
	var all []string
	for _, name := range listed {
		resolved, _ := p.seen.resolve(name)
		all = append(all, resolved)
	}
	names := map[string]string{}
	for _, name := range listed {
		if resolved := p.admit(name, all); resolved != "" && names[resolved] == "" {
			names[resolved] = name
			p.writable = append(p.writable, resolved)
		}
	}
	p.writable = outermost(p.writable)
	p.view.Write = slices.Concat(listed, p.writable)
	parents := map[string]*node{}
	for _, root := range p.writable {
		if root == "/" {
			return fmt.Errorf("%w: the root directory cannot be writable; name the directories beneath it", ErrBadJob)
		}
		n := &node{Mount: wire.Mount{Path: root, Kind: wire.Overlay, Mode: 0o755}, name: names[root]}
		if p.seen.at(root).isRegular() {
			n.Path, n.name, n.Files = path.Dir(root), path.Dir(root), []string{path.Base(root)}
			if sibling := parents[n.Path]; sibling != nil {
				sibling.Files = append(sibling.Files, n.Files...)
				continue
			}
			parents[n.Path] = n
		}
		if p.seen.at(n.Path).exists() {
			n.hostSource, n.Source = n.Path, p.source(n.Path)
			if p.holdsMounts(n.Path) {
				p.moveToGVisor("another file system is mounted within the workspace")
			}
		}
		if err := p.setDelta(n, deltas[n.name]); err != nil {
			return err
		}
		p.nodes = append(p.nodes, n)
	}
	return nil
}

func (p *planner) moveToGVisor(reason string) {
	if p.lane != lane.GVisor {
		p.lane, p.laneReason = lane.GVisor, reason
	}
}

func (p *planner) setDelta(n *node, dir string) error {
	if dir == "" {
		return nil
	}
	if dir != path.Clean(dir) || !fspath.Within(dir, p.spec.StateDir) {
		return fmt.Errorf("%w: the delta %s is not under the state directory %q", ErrBadJob, dir, p.spec.StateDir)
	}
	// Jobs write what deltas hold, and the guest would follow a link there in its own root.
	for at := dir; at != p.spec.StateDir; at = path.Dir(at) {
		if !p.seen.at(at).isDir() {
			return nil
		}
	}
	n.hostDelta, n.Delta = dir, path.Join(wire.StateDir, relative(dir, p.spec.StateDir))
	return nil
}

// source binds a host path into the sandbox, and returns where the guest finds it.
func (p *planner) source(name string) string {
	i := slices.IndexFunc(p.sources, func(s source) bool { return s.path == name })
	if i < 0 {
		id := p.seen.at(name)
		i, p.sources = len(p.sources), append(p.sources, source{name, id.dev, id.ino})
	}
	return sourcePath(i)
}

func sourcePath(i int) string { return wire.SourceDir + "/" + strconv.Itoa(i) }

func (p *planner) holdsMounts(dir string) bool {
	for point := range p.mounts {
		if point != dir && fspath.Within(point, dir) {
			return true
		}
	}
	return false
}

func (p *planner) addReadable() (roots []string) {
	for _, name := range slices.Concat(p.systemPaths(), p.spec.Read) {
		resolved := p.admit(name, p.writable)
		if resolved != "/" {
			roots = append(roots, resolved)
			continue
		}
		children, _ := os.ReadDir("/")
		for _, child := range children {
			if name := "/" + child.Name(); name != "/tmp" && name != "/run" {
				roots = append(roots, p.admit(name, p.writable))
			}
		}
	}
	roots = outermost(slices.DeleteFunc(roots, func(root string) bool {
		return root == "" || !p.seen.at(root).exists() || fspath.WithinAny(root, p.writable) || p.imageHas(root)
	}))
	p.view.Read = slices.Concat(p.spec.Read, roots)
	for _, root := range roots {
		p.show(root, p.source(root))
		// A root worker's job needs capabilities to read another user's private files.
		if id := p.seen.at(root); id.uid != 0 && id.mode&0o004 == 0 && os.Geteuid() == 0 {
			p.layout.FileRights = true
		}
	}
	if p.spec.Image.Dir == "" && !fspath.WithinAny("/etc", roots) && !fspath.WithinAny("/etc", p.writable) {
		p.nodes = append(p.nodes, &node{Mount: wire.Mount{Path: "/etc", Kind: wire.Bind, Source: p.source(p.etc)}, hostSource: p.etc})
	}
	return roots
}

// show plans a read-only path. Linux has no overlay of a directory with mounts
// beneath it, so in the namespace lane such a one is shown child by child.
func (p *planner) show(name, from string) {
	n := &node{Mount: wire.Mount{Path: name, Kind: wire.Bind, Source: from}, hostSource: name}
	p.nodes = append(p.nodes, n)
	id := p.seen.at(name)
	if !id.isDir() || p.lane == lane.GVisor {
		return
	}
	if n.Kind = wire.View; !p.holdsMounts(name) {
		return
	}
	n.Kind, n.Mode, n.Source, n.hostSource = wire.Frame, id.mode&0o7777, "", ""
	children, _ := os.ReadDir(name)
	for _, entry := range children {
		child := name + "/" + entry.Name()
		if fspath.WithinAny(child, p.deny) || fspath.WithinAny(child, p.writable) || child == RunDir || slices.Contains(pseudoTypes, p.mounts[child]) {
			continue
		}
		if id := p.seen.at(child); id.isDir() || id.isRegular() {
			p.show(child, from+"/"+entry.Name())
		} else if target, err := os.Readlink(child); err == nil {
			p.links = append(p.links, link{child, target})
		}
	}
}

func (p *planner) addPrivate(private, deltas map[string]string, readable []string) error {
	names := map[string]string{"/tmp": "/tmp", p.home: p.spec.Home}
	for name := range private {
		if name != p.spec.Home || p.home == "" { // an image's HOME is no mount unless it is named here
			names[name] = name
		}
	}
	p.view.Private = []string{RunDir}
	for _, point := range slices.Sorted(maps.Keys(names)) {
		if point == "/" || point == "" || fspath.WithinAny(point, p.writable) || fspath.WithinAny(point, readable) {
			continue
		}
		n := &node{Mount: wire.Mount{Path: point, Kind: wire.Disk, Mode: 0o700}, private: true}
		if point == "/tmp" {
			n.Mode = 0o1777
		}
		if dir := private[names[point]]; dir != "" {
			n.Kind, n.name = wire.Overlay, names[point]
			if err := p.setDelta(n, dir); err != nil {
				return err
			}
			if delta := deltas[n.name]; delta != "" {
				n.Source, n.Delta = n.Delta, ""
				if err := p.setDelta(n, delta); err != nil {
					return err
				}
			}
		}
		p.nodes = append(p.nodes, n)
		p.view.Private = append(p.view.Private, point, names[point])
		if point == p.home {
			p.view.Homes = []string{point, names[point]}
		}
	}
	return nil
}

func (p *planner) finish() {
	p.layout.FreeWalks = p.lane == lane.Namespace && !p.spec.TraceOpens
	for i, n := range p.nodes {
		// A walk opens each directory in view of the listener, and passes over a denied file's socket unless it is told not to.
		if n.hostSource != "" && slices.ContainsFunc(n.Entries, func(e wire.Entry) bool { return e.Kind == wire.DeniedFile }) {
			p.layout.FreeWalks = false
		}
		if n.Kind == wire.Bind && len(n.Entries) > 0 {
			n.Kind = wire.View
		}
		if p.lane == lane.Namespace && (n.Kind == wire.Overlay || len(n.Entries) > 0) {
			n.Indirect = slices.ContainsFunc(p.own, func(dir string) bool { return fspath.Within(dir, n.hostSource) })
		}
		for _, lower := range []string{n.hostSource, n.hostDelta} {
			if lower == "" {
				continue
			}
			p.stamp = append(p.stamp, p.seen.at(lower))
			for _, name := range n.Files {
				p.stamp = append(p.stamp, p.seen.at(path.Join(lower, name)))
			}
			for _, e := range n.Entries {
				for dir := path.Dir(e.Path); dir != "."; dir = path.Dir(dir) {
					p.stamp = append(p.stamp, p.seen.at(lower+"/"+dir))
				}
			}
		}
		if n.name != "" {
			p.collected[i] = n.name
		}
		p.layout.Mounts = append(p.layout.Mounts, n.Mount)
	}
	if p.spec.StateDir != "" {
		p.source(p.own[1]) // so that a sandbox does not outlive its state directory
	}
}
