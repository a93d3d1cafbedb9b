package sandbox

import (
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/worker/internal/wire"
)

// imageDirs are what makes an image a system. A policy that reads the host's does not replace them.
var imageDirs = append([]string{"/etc", "/var"}, systemPaths...)

// rootDirs are the directories of a job's root, the uppermost first.
type rootDirs []string

func rootDirsOf(image, delta string) rootDirs {
	if delta == "" {
		return rootDirs{image}
	}
	return rootDirs{delta, image}
}

// findFile is find for what must be a file.
func (dirs rootDirs) findFile(seen snapshot, name string) string {
	if found, isDir := dirs.find(seen, name); !isDir {
		return found
	}
	return ""
}

// find returns where a name leads within the root, free of links, or "" if that is neither a file nor a
// directory. No link is followed on the host. It may find what a replaced directory hides.
func (dirs rootDirs) find(seen snapshot, name string) (found string, isDir bool) {
	at, here := "/", dirs
	for links, rest := 0, name; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := path.Join(at, part)
		if next == at {
			continue
		}
		if part == ".." {
			at, here, rest = "/", dirs, next+"/"+rest
			continue
		}
		i := slices.IndexFunc(here, func(dir string) bool { return seen.at(dir + next).exists() })
		if i < 0 || links == 40 {
			return "", false
		}
		switch id := seen.at(here[i] + next); {
		case id.isDir():
			at, here = next, slices.DeleteFunc(slices.Clone(here), func(dir string) bool { return !seen.at(dir + next).isDir() })
		case id.isLink():
			target, _ := os.Readlink(here[i] + next) // one that has gone leads to no file
			if links, rest = links+1, target+"/"+rest; path.IsAbs(target) {
				at, here = "/", dirs
			}
		case id.isRegular() && strings.Trim(rest, "/") == "":
			return next, false
		default:
			return "", false
		}
	}
	return at, true
}

// FindShell returns the Image.Shell of an unpacked image under a session's delta, which may be "".
func FindShell(image, delta string) string {
	seen := snapshot{}
	for _, shell := range []string{bashPath, "/usr/bin/bash", "/usr/local/bin/bash", "/bin/sh", "/usr/bin/sh"} {
		if rootDirsOf(image, delta).findFile(seen, shell) != "" {
			return shell
		}
	}
	return ""
}

// shells returns the Spec's shell as the guest takes it: bash, or else a POSIX shell.
func (s *Spec) shells() (bash, posix string) {
	switch {
	case !s.Shell:
		return "", ""
	case s.Image.Dir == "":
		return bashPath, ""
	case path.Base(s.Image.Shell) == "bash":
		return s.Image.Shell, ""
	}
	return "", s.Image.Shell
}

// addImage makes Spec.Image the root. Mount points are entries, which lie above the image and
// the delta. So no link in either can lead a mount elsewhere.
func (p *planner) addImage(delta string) error {
	image := p.spec.Image.Dir
	if image == "" {
		return nil
	}
	root := p.nodes[0]
	root.Kind, root.Source, root.Discarded = wire.Overlay, p.source(image), delta == ""
	p.layout.Superuser = p.spec.Image.UID == 0
	p.layout.FileRights = p.layout.Superuser
	p.home, p.links = "", nil // the image has it
	if err := p.setDelta(root, delta); err != nil {
		return err
	}
	if delta != "" {
		root.name = "/"
		if info, err := os.Lstat(delta); err == nil {
			p.rootChanged = info.ModTime()
		}
	}
	p.bare = !p.mayPark(rootDirsOf(image, root.hostDelta))
	return nil
}

// mayPark reports whether the shell may start before its job. What it does then is neither recorded
// nor metered, so it must be the operator's: the session may have changed nothing that it could load.
func (p *planner) mayPark(dirs rootDirs) bool {
	bash, _ := p.spec.shells()
	if bash == "" || len(dirs) == 1 {
		return bash != ""
	}
	top, _, _ := strings.Cut(strings.TrimPrefix(dirs.findFile(p.seen, bash), "/"), "/")
	return !slices.ContainsFunc(append([]string{"/etc", "/" + top}, systemPaths...), func(dir string) bool { return p.seen.at(dirs[0] + dir).exists() })
}

// maskImage shuts what the image has at the denied paths, and hides its shells if the job may have none. Each name is
// also followed without the delta, so that a session cannot uncover a file by changing a link on the way to it.
func (p *planner) maskImage() {
	root, masks := p.nodes[0], map[string]wire.EntryKind{}
	mask := func(name string, file wire.EntryKind) (masked bool) {
		for _, dirs := range []rootDirs{{p.spec.Image.Dir}, rootDirsOf(p.spec.Image.Dir, root.hostDelta)} {
			found, isDir := dirs.find(p.seen, name)
			if found == "" || p.leadsToMount(found) || p.holder(found) != root {
				continue
			}
			if masks[found], masked = file, true; isDir {
				masks[found] = wire.DeniedDir
			}
		}
		return masked
	}
	for _, name := range p.spec.Deny {
		mask(name, wire.DeniedFile)
	}
	for _, dir := range shellDirs {
		for _, name := range shellNames {
			if !p.spec.Shell && mask(dir+"/"+name, wire.Hidden) {
				p.shells = append(p.shells, dir+"/"+name)
			}
		}
	}
	for _, name := range outermost(slices.Sorted(maps.Keys(masks))) {
		root.add(name, masks[name], "")
		p.view.Deny = append(p.view.Deny, name)
	}
	p.view.Deny = append(p.view.Deny, p.shells...)
}

// systemPaths returns what every job sees of the host.
func (p *planner) systemPaths() []string {
	if p.spec.Image.Dir != "" {
		return nil
	}
	return systemPaths
}

// imageHas reports whether a readable path of the host gives way to the image's.
func (p *planner) imageHas(resolved string) bool {
	return p.spec.Image.Dir != "" && slices.ContainsFunc(imageDirs, func(dir string) bool {
		onHost, _ := p.seen.resolve(dir)
		return onHost == resolved
	})
}

// finishImage comes once the other mounts are planned.
func (p *planner) finishImage() {
	if p.spec.Image.Dir == "" {
		return
	}
	p.maskImage()
	p.view.Private = append(p.view.Private, "/")
	p.links = slices.DeleteFunc(p.links, func(l link) bool { return fspath.WithinAny(l.path, systemPaths) })
	for _, n := range p.nodes {
		if n.Path == RunDir {
			n.Mode = 0o755 // apt downloads as another user, and needs the CA bundle
		}
	}
}
