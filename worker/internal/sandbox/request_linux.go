package sandbox

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/airlock/airlock/internal/lane"
	"github.com/airlock/airlock/worker/internal/wire"
)

const bashPath = "/bin/bash"

// setup is the manager's own copy of what decides a job's sandbox and mounts.
type setup struct {
	spec            Spec
	key             string
	deltas, private map[string]string
}

func newSetup(spec Spec, deltas, private map[string]string) *setup {
	spec.Read, spec.Write, spec.Deny = slices.Clone(spec.Read), slices.Clone(spec.Write), slices.Clone(spec.Deny)
	spec.Links, spec.Below = maps.Clone(spec.Links), maps.Clone(spec.Below)
	return &setup{spec, fmt.Sprintf("%#v", spec), maps.Clone(deltas), maps.Clone(private)}
}

func checkPaths(paths ...string) error {
	for _, p := range paths {
		if !path.IsAbs(p) || p != path.Clean(p) || strings.ContainsRune(p, 0) {
			return fmt.Errorf("%w: %q is not a clean, absolute path", ErrBadJob, p)
		}
	}
	return nil
}

func (s *Spec) check() error {
	if s.Lane != lane.Namespace && s.Lane != lane.GVisor {
		return fmt.Errorf("%w: there is no lane %q", ErrBadJob, s.Lane)
	}
	if s.Image.Dir != "" && s.Lane != lane.GVisor {
		return fmt.Errorf("%w: an image needs gVisor", ErrBadJob)
	}
	return checkPaths(slices.Concat(s.Read, s.Write, s.Deny, slices.Collect(maps.Keys(s.Links)), slices.Collect(maps.Values(s.Below)),
		[]string{s.Home, cmp.Or(s.StateDir, "/")})...)
}

// request checks a job and puts it in the guest's terms.
func (j *Job) request(spec *Spec) (*wire.Run, error) {
	r := &wire.Run{
		Script: j.Script, Argv: j.Argv, Cwd: path.Clean(cmp.Or(j.Cwd, spec.Home)), Stdin: j.Stdin,
		CaptureState: j.CaptureState && j.Script != "", Collect: j.Collect != nil, Files: map[string][]byte{},
	}
	r.Prelude, r.MergeOutput = j.Prelude, j.MergeOutput
	r.OpenStdin, r.Terminal = j.OpenStdin, j.Terminal
	umask, err := strconv.ParseUint(cmp.Or(j.Umask, DefaultUmask), 8, 9)
	switch r.Umask = int(umask); {
	case err != nil:
		return nil, fmt.Errorf("%w: %q is not a umask", ErrBadJob, j.Umask)
	case j.Script == "" && (len(j.Argv) == 0 || j.Argv[0] == ""):
		return nil, fmt.Errorf("%w: it has no command", ErrBadJob)
	case j.Script != "" && !spec.Shell:
		return nil, fmt.Errorf("%w: a script needs a shell, and this sandbox has none; give a program and its arguments", ErrBadJob)
	case slices.ContainsFunc(slices.Concat(j.Argv, j.Env, []string{j.Script}), func(s string) bool { return strings.ContainsRune(s, 0) }):
		return nil, fmt.Errorf("%w: its command or environment holds a NUL byte", ErrBadJob)
	}
	paths := append(slices.Collect(maps.Keys(j.Private)), r.Cwd)
	for name, data := range j.Files {
		if !path.IsAbs(name) {
			name = r.Cwd + "/" + name
		}
		r.Files[path.Clean(name)] = data
		paths = append(paths, path.Clean(name))
	}
	if err := checkPaths(paths...); err != nil {
		return nil, err
	}
	if j.Proxy != nil {
		r.ProxyPort = ProxyPort
	}
	r.Env, err = environment(spec.Home, j.Env)
	return r, err
}

// Environment returns the variables that a job gets when it is given none.
func Environment(home string) []string {
	env, _ := environment(home, nil) // only a given variable can be malformed
	return env
}

func environment(home string, given []string) ([]string, error) {
	values := map[string]string{
		"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
		"HOME": home, "USER": me().name, "LOGNAME": me().name, "SHELL": bashPath,
	}
	if me().uid == 0 {
		values["TAR_OPTIONS"] = "--no-same-owner" // root's tar would restore owners, which the job has no right to
	}
	for _, pair := range given {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			return nil, fmt.Errorf("%w: %.64q is not of the form NAME=value", ErrBadJob, pair)
		}
		values[name] = value
	}
	if _, set := values["LC_CTYPE"]; !set && values["LANG"] == "" {
		// This gives UTF-8 as LANG would, and spares every program the opening of two dozen files.
		values["LC_CTYPE"] = "C.UTF-8"
	}
	delete(values, "PWD") // the guest sets it
	var env []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		env = append(env, name+"="+values[name])
	}
	return env, nil
}
