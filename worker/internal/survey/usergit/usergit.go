// Package usergit copies the host user's git settings for a job, without their credentials.
package usergit

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/airlock/airlock/internal/fspath"
	"github.com/airlock/airlock/worker/internal/survey/internal/gitread"
)

const (
	maxDepth     = 10 // git's own bound on includes
	maxFiles     = 100
	maxFileBytes = 1 << 20
)

// Host says where the user's settings are.
type Host struct {
	Home   string
	Getenv func(name string) string
	// Denied reports whether the policy keeps a file from the job.
	Denied func(path string) bool
}

// Settings are what a job's git is given.
type Settings struct {
	// Files are to be written in the sandbox, by absolute path.
	Files map[string][]byte
	// Passed are the settings in them, whatever their conditions, but for includes.
	Passed []gitread.Setting
	// Filtering says that the user's attributes file assigns a filter.
	Filtering bool
	// Unread has a line for each file that the job must do without.
	Unread []string

	// host are all the user's settings, in order. They stay on the host.
	host []conditional
}

// conditional is a setting with the conditions of the includes that led to it.
type conditional struct {
	gitread.Setting
	conditions []string
}

// Identity returns settings that name an author, and take nothing from the user. They go to the file main.
func Identity(main, name, email string) Settings {
	text := format(gitread.Setting{Section: "user", Key: "name", Value: name}) +
		format(gitread.Setting{Section: "user", Key: "email", Value: email})
	// Maintenance in the background would be killed with the job, and leave its lock in the change set.
	for _, section := range []string{"maintenance", "gc"} {
		text += format(gitread.Setting{Section: section, Key: "autodetach", Value: "false"})
	}
	return Settings{Files: map[string][]byte{main: []byte(text)}}
}

// Read returns Identity with the system's and the user's settings after it.
// Other files get main's name and a number. Conditional includes stay
// conditional, since only the job's git knows which repository it is in.
func Read(host Host, main, name, email string) Settings {
	c := copier{Settings: Identity(main, name, email), Host: host, main: main}
	xdg := filepath.Join(cmp.Or(host.Getenv("XDG_CONFIG_HOME"), filepath.Join(host.Home, ".config")), "git")
	sources := []string{xdg + "/config", filepath.Join(host.Home, ".gitconfig")}
	if global := host.Getenv("GIT_CONFIG_GLOBAL"); global != "" {
		sources = []string{global}
	}
	if !isTrue(host.Getenv("GIT_CONFIG_NOSYSTEM")) {
		sources = slices.Insert(sources, 0, cmp.Or(host.Getenv("GIT_CONFIG_SYSTEM"), "/etc/gitconfig"))
	}
	text := c.fileSetting(gitread.Setting{Section: "core", Key: "excludesfile"}, xdg+"/ignore")
	text += c.fileSetting(gitread.Setting{Section: "core", Key: "attributesfile"}, xdg+"/attributes")
	for _, source := range sources {
		text += c.config(source, nil, 0)
	}
	c.Files[main] = append(c.Files[main], text...)
	return c.Settings
}

type copier struct {
	Settings
	Host
	main  string
	reads int
}

// config returns what a job gets of a configuration file.
func (c *copier) config(path string, conditions []string, depth int) string {
	data, found := c.read(path)
	if !found {
		return ""
	}
	settings, err := gitread.ParseConfig(string(data))
	if depth > maxDepth {
		err = errors.New("its includes go too deep")
	}
	if err != nil {
		c.unread(path, err)
		return ""
	}
	var text strings.Builder
	for _, s := range settings {
		c.host = append(c.host, conditional{s, conditions})
		switch name := s.Section + "." + s.Key; {
		case name == "include.path":
			text.WriteString(c.config(fspath.Resolve(filepath.Dir(path), c.expand(s.Value)), conditions, depth+1))
		case name == "includeif.path" && !hasCredential(s.Subsection):
			s.Subsection = c.anchor(s.Subsection, path)
			included := fspath.Resolve(filepath.Dir(path), c.expand(s.Value))
			s.Value = c.add(c.config(included, append(slices.Clip(conditions), s.Subsection), depth+1))
			text.WriteString(format(s))
		case slices.Contains(namingFiles, name) && filepath.IsAbs(c.expand(s.Value)):
			// An empty value stands for a missing file, which still replaces an earlier one.
			copied := c.fileSetting(s, c.expand(s.Value))
			s.Value = ""
			text.WriteString(cmp.Or(copied, format(s)))
		default:
			if s, ok := forJob(s); ok {
				c.Passed = append(c.Passed, s)
				text.WriteString(format(s))
			}
		}
	}
	return text.String()
}

// fileSetting returns a setting that names a copy of the file, or "" if there is no such file.
func (c *copier) fileSetting(s gitread.Setting, path string) string {
	data, found := c.read(path)
	if !found {
		return ""
	}
	text := strings.Join(slices.DeleteFunc(slices.Collect(strings.Lines(string(data))), hasSecret), "")
	c.Filtering = c.Filtering || s.Key == "attributesfile" && strings.Contains(text, "filter=")
	s.Value = c.add(text)
	return format(s)
}

func (c *copier) add(text string) (path string) {
	path = fmt.Sprintf("%s-%d", c.main, len(c.Files))
	c.Files[path] = []byte(text)
	return path
}

func (c *copier) read(path string) (data []byte, found bool) {
	target, err := filepath.EvalSymlinks(path)
	switch c.reads++; {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR), target == os.DevNull:
		return nil, false
	case err != nil:
	case c.reads > maxFiles:
		err = fmt.Errorf("the settings name over %d files", maxFiles)
	case c.Denied(path), c.Denied(target):
		err = errors.New("the policy denies it")
	default:
		data, err = gitread.Files{FS: os.DirFS("/"), Deadline: time.Now().Add(time.Minute)}.Read(target, maxFileBytes)
	}
	if err != nil {
		c.unread(path, err)
	}
	return data, err == nil
}

func (c *copier) unread(path string, cause error) {
	if line := fmt.Sprintf("git ran without %q: %v", path, cause); !slices.Contains(c.Unread, line) {
		c.Unread = append(c.Unread, line)
	}
}

func (h Host) expand(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return h.Home + "/" + rest
	}
	return path
}

var gitDirCondition = regexp.MustCompile(`^(gitdir(?:/i)?:)(.*)$`)

// anchor spells out a condition that starts from the home or from its own file, since the copy lies elsewhere.
func (h Host) anchor(condition, file string) string {
	m := gitDirCondition.FindStringSubmatch(condition)
	if m == nil {
		return condition
	}
	for prefix, start := range map[string]string{"~/": h.Home, "./": file} {
		rest, ok := strings.CutPrefix(m[2], prefix)
		if target, err := filepath.EvalSymlinks(start); ok && err == nil {
			if prefix == "./" {
				target = filepath.Dir(target)
			}
			return m[1] + strings.TrimSuffix(target, "/") + "/" + rest
		}
	}
	return condition
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func format(s gitread.Setting) string {
	header := s.Section
	if s.Subsection != "" {
		header += ` "` + escaper.Replace(s.Subsection) + `"`
	}
	return fmt.Sprintf("[%s]\n\t%s = \"%s\"\n", header, s.Key, escaper.Replace(s.Value))
}

func isTrue(value string) bool {
	return !slices.Contains([]string{"", "false", "no", "off", "0"}, strings.ToLower(value))
}

// HasAddress reports whether the settings give a commit's author this address.
func (s Settings) HasAddress(email string) bool {
	return slices.ContainsFunc(s.Passed, func(p gitread.Setting) bool { return p.Section == "user" && p.Key == "email" && p.Value == email })
}
