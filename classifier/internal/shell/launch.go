package shell

import (
	"path"
	"slices"
	"strings"

	"github.com/airlock/airlock/classifier/internal/lexicon"
)

// launched finds the command at the end of the arguments, for the programs that revision 3 added. ok says whether program is one.
func launched(program string, args []word) (rest []word, script, ok bool) {
	first := ""
	if len(args) > 0 {
		first = args[0].text
	}
	switch {
	case program == "tmux" && lexicon.OneOf(first, "send-keys send"):
		return typed(skipOptions(args[1:], "-t -N")), true, true
	case program == "screen" && slices.ContainsFunc(args, func(a word) bool { return a.text == "stuff" }):
		return args[len(args)-1:], true, true
	case program == "ip" && first == "netns" && len(args) > 3 && args[1].text == "exec":
		return args[3:], false, true
	case lexicon.OneOf(program, "direnv aws-vault") && first == "exec":
		return skipOptions(drop(args, 2), ""), false, true
	case program == "rustup" && first == "run":
		return drop(args, 2), false, true
	case lexicon.OneOf(program, "entr eatmydata rlwrap numactl catchsegv daemonize nocache torify tsocks systemd-inhibit dbus-run-session pkgx cpulimit mpirun srun"):
		return skipOptions(args, "-n -np -l"), false, true
	case lexicon.OneOf(program, "hyperfine concurrently watchexec") && len(args) > 0 && strings.Contains(args[len(args)-1].text, " "):
		return args[len(args)-1:], true, true
	}
	return nil, false, false
}

// typed turns the names of keys into line ends, so that they are not read as arguments.
func typed(keys []word) []word {
	keys = slices.Clone(keys)
	for i, key := range keys {
		if lexicon.OneOf(key.text, "Enter Escape Tab Up Down Left Right BSpace") || len(key.text) == 3 && strings.HasPrefix(key.text, "C-") {
			keys[i].text = "\n"
		}
	}
	return keys
}

// fetchesPackage reports whether a package manager's subcommand is its form of npx.
func fetchesPackage(program string, args []word) bool {
	return len(args) > 0 && (args[0].text == "dlx" || program == "npm" && args[0].text == "exec")
}

// define notes a function that the text defines. It is judged by its body, not by its name.
func (w *walker) define(name string) { w.defined[name] = w.Revision > lexicon.Revision2 }

// outputs records the files that a command makes or downloads, whichever program it is.
func (w *walker) outputs(program, family string, args []word, out stream, from []int) {
	source := slices.IndexFunc(args, func(a word) bool { return strings.HasPrefix(a.text, "http") && strings.Contains(a.text, "://") })
	for i := 1; i < len(args); i++ {
		if lexicon.OneOf(args[i-1].text, "-o --output") && (family == "build" || family == "fetch" || family == "package") {
			w.made[args[i].text] = true
		}
	}
	switch {
	case family == "archive" && len(from) > 0:
		w.unpacked = stream{from: from}
	case source < 0:
	case program == "git" && args[0].text == "clone":
		dir := strings.TrimSuffix(path.Base(args[source].text), ".git")
		if source+1 < len(args) && !strings.HasPrefix(args[source+1].text, "-") {
			dir = args[source+1].text
		}
		w.clones[path.Clean(Resolve(w.dir, dir))] = stream{from: out.from}
	case family == "" || family == "forge":
		for _, a := range args {
			if strings.Contains(a.text, ".") && w.file(a.text).text == "" {
				w.remember(a.text, stream{from: out.from})
			}
		}
	}
}

// innerWrites finds the files that a wrapper's options, or a script of sed or awk, write to.
func innerWrites(program string, args []word) (names []string) {
	for i, a := range args[:min(len(args), maxLinks)] {
		switch {
		case lexicon.OneOf(program, "strace ltrace time") && a.text == "-o" && i < 3 && i+1 < len(args):
			names = append(names, args[i+1].text)
		case program == "sed":
			if _, name, ok := strings.Cut(a.text, "w /"); ok && !strings.Contains(name, " ") && !strings.HasSuffix(name, "/") && !strings.HasSuffix(name, "/g") {
				names = append(names, "/"+name)
			}
		case strings.HasSuffix(program, "awk"):
			if _, rest, ok := strings.Cut(strings.ReplaceAll(a.text, "> ", ">"), `>"/`); ok {
				name, _, _ := strings.Cut(rest, `"`)
				names = append(names, "/"+name)
			}
		}
	}
	return names
}

// program returns what is known of a file that is run. It also knows the top of a repository that the text cloned, and the
// installer in an archive that it unpacked.
func (w *walker) program(name string) stream {
	content := w.file(name)
	switch base := path.Base(name); {
	case len(content.from) > 0 || base == "configure":
		return content
	case len(w.unpacked.from) > 0 && strings.HasPrefix(base, "install"):
		return w.unpacked
	case len(w.clones) == 0:
		return content
	}
	return w.clones[path.Dir(Resolve(w.dir, name))]
}
