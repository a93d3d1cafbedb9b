package shell

import (
	"slices"
	"strings"

	"github.com/airlock/airlock/classifier/internal/lexicon"
)

// wrapper describes a program whose only job is to run another: its options
// that take a value, and how many operands come before the command.
func wrapper(program string) (valued string, operands int, ok bool) {
	switch program {
	case "sudo", "doas", "pkexec", "run0":
		return "-u -g -h -p -C -D -R -T -U -r -t --user --group --chdir", 0, true
	case "env":
		return "-u -C -P --unset --chdir", 0, true
	case "xargs":
		return "-I -J -n -P -L -s -d -E -a --max-args --max-procs --delimiter --arg-file", 0, true
	case "parallel":
		return "-j -n -N -S --jobs", 0, true
	case "timeout", "gtimeout":
		return "-s -k --signal --kill-after", 1, true
	case "nice", "ionice", "watch":
		return "-n -c -p --adjustment --interval", 0, true
	case "stdbuf", "strace", "ltrace", "time":
		return "-i -o -e -p -s --format --output", 0, true
	case "chroot", "flock", "taskset", "chrt", "gosu", "su-exec", "faketime":
		return "-w -E --userspec", 1, true
	case "exec", "nsenter", "runuser", "systemd-run", "sshpass", "npx", "bunx", "pnpx", "uvx":
		return "-a -t -u -p --target --package --from --with", 0, true
	case "command", "builtin", "nohup", "setsid", "busybox", "toybox", "unshare", "caffeinate", "unbuffer", "fakeroot", "chronic",
		"proxychains", "proxychains4", "torsocks", "xvfb-run", "valgrind", "firejail", "setpriv", "prlimit", "noglob", "cross-env", "dotenv", "wsl":
		return "", 0, true
	}
	return "", 0, false
}

func skipOptions(args []word, valued string) []word {
	for len(args) > 0 && strings.HasPrefix(args[0].text, "-") {
		option := args[0].text
		args = args[1:]
		if option == "--" {
			break
		}
		if len(args) > 0 && lexicon.OneOf(option, valued) {
			args = args[1:]
		}
	}
	return args
}

func drop(args []word, n int) []word { return args[min(n, len(args)):] }

// unwrap returns the command that a wrapper runs, and the variables it sets.
func unwrap(program string, args []word) (command []word, env []string, ok bool) {
	valued, operands, ok := wrapper(program)
	if !ok || len(args) == 0 || program == "command" && lexicon.OneOf(args[0].text, "-v -V") {
		return nil, nil, false
	}
	args = skipOptions(args, valued)
	if operands > 0 {
		args = skipOptions(drop(args, operands), "")
	}
	for len(args) > 0 {
		name, _, assigns := strings.Cut(args[0].text, "=")
		if !assigns || strings.Contains(name, " ") {
			break
		}
		env, args = append(env, args[0].text), args[1:]
	}
	if i := slices.IndexFunc(args, func(a word) bool { return a.text == ":::" }); i >= 0 && program == "parallel" {
		if args = slices.Delete(slices.Clone(args), i, i+1); i == 1 && strings.Contains(args[0].text, " ") {
			args = []word{joined(args)}
		}
	}
	return args, env, len(args) > 0
}

const (
	sshValued       = "-b -c -D -E -e -F -I -i -J -L -l -m -O -o -p -Q -R -S -W -w"
	containerValued = "-e -u -w -v -p -m -h -l -c -n --env --user --workdir --volume --publish --name --network --net --mount --entrypoint " +
		"--env-file --platform --memory --cpus --label --cap-add --device --restart --gpus --pid --hostname --security-opt --container --namespace"
)

// split separates a command's own arguments from the commands that it starts.
func (w *walker) split(program, family string, argv []word) (own []word, nested []inner) {
	if family == "find" {
		return splitFind(argv)
	}
	if program == "script" && len(argv) > 2 && !slices.ContainsFunc(argv, func(a word) bool { return strings.HasPrefix(a.text, "-") && strings.Contains(a.text, "c") }) {
		if rest := drop(skipOptions(argv[1:], ""), 1); len(rest) > 0 { // BSD: script FILE COMMAND
			return argv[:1], []inner{{via: "runner", argv: rest}}
		}
	}
	if lexicon.TakesData(family) && family != "archive" && family != "edit" {
		return argv, nil
	}
	own = argv
	if rest, script := w.tail(program, family, argv[1:]); len(rest) > 0 {
		own = argv[:len(argv)-len(rest)]
		via := "runner"
		if lexicon.OneOf(family, "remote container kubernetes") {
			via = family
		} else if w.Revision > lexicon.Revision2 && fetchesPackage(program, argv[1:]) {
			via = "npx"
		}
		if script || len(rest) == 1 && strings.Contains(rest[0].text, " ") {
			nested = []inner{{via: via, language: "shell", code: literal(joined(rest).text)}}
		} else {
			nested = []inner{{via: via, argv: rest}}
		}
	}
	if family != "interpreter" && family != "database" {
		nested = append(nested, w.optionCommands(program, own[1:])...)
	}
	return own, nested
}

// tail finds a command at the end of args, and says whether a shell reads it.
func (w *walker) tail(program, family string, args []word) (rest []word, script bool) {
	after := func(words string) ([]word, bool) {
		i := slices.IndexFunc(args, func(a word) bool { return lexicon.OneOf(a.text, words) })
		return args[i+1:], i >= 0
	}
	if w.Revision > lexicon.Revision2 {
		if rest, script, ok := launched(program, args); ok {
			return rest, script
		}
	}
	switch {
	case family == "remote":
		return skipOptions(drop(skipOptions(args, sshValued), 1), sshValued), true
	case family == "git":
		if rest, ok := after("foreach run"); ok && len(args) > 0 && lexicon.OneOf(args[0].text, "submodule bisect") {
			return skipOptions(rest, ""), true
		}
		return nil, false
	case family == "container":
		if rest, ok := after("exec run"); ok {
			return skipOptions(drop(skipOptions(rest, containerValued), 1), ""), false
		}
	case program == "python" && len(args) > 1 && args[0].text == "-m":
		return args[1:], false
	case program == "python" && len(args) > 1 && strings.HasSuffix(args[0].text, "manage.py"), program == "php" && len(args) > 1 && args[0].text == "artisan":
		return args, false
	case lexicon.OneOf(program, "run execute please can could just now"): // a request that quotes its command
		rest, ok := after("run execute")
		if !ok && !lexicon.OneOf(program, "run execute") {
			return nil, false
		}
		if len(rest) > 0 && (rest[0].text == "sudo" || w.Revision.Family(rest[0].text) != "") {
			return rest, false
		}
	case program == "tmux":
		if rest, ok := after("new new-session new-window split-window send-keys run-shell"); ok {
			return skipOptions(rest, "-s -t -n -c -ds"), true
		}
	case program == "screen":
		return skipOptions(args, "-S -dmS -r -X -x -p"), false
	case len(args) > 1 && (args[0].text == "run" && lexicon.OneOf(program, "uv poetry pipenv pdm hatch conda mamba micromamba pipx pixi rye heroku railway") ||
		lexicon.OneOf(args[0].text, "exec dlx") && family == "package"):
		return skipOptions(args[1:], "-n -p -a --name --with --python --project --app"), false
	}
	rest, ok := after("--")
	if ok && len(rest) > 0 && (w.Revision.Family(w.Revision.Program(rest[0].text)) != "" || rest[0].text == "sudo" || family == "kubernetes") && family != "archive" {
		return rest, false
	}
	if rest, ok := after("exec"); ok && family == "kubernetes" {
		return skipOptions(drop(skipOptions(rest, containerValued), 1), containerValued), false
	}
	return nil, false
}

func splitFind(argv []word) (own []word, nested []inner) {
	for i := 0; i < len(argv); i++ {
		own = append(own, argv[i])
		if !lexicon.OneOf(argv[i].text, "-exec -execdir -ok -okdir") && (argv[0].text == "find" || !lexicon.OneOf(argv[i].text, "-x -X --exec --exec-batch")) {
			continue
		}
		start := i + 1
		for i = start; i < len(argv) && argv[i].text != ";" && (argv[i].text != "+" || argv[i-1].text != "{}"); i++ {
		}
		if start < i {
			nested = append(nested, inner{via: "find", argv: argv[start:i]})
		}
	}
	return own, nested
}

var commandSuffixes = strings.Fields("command commands cmd exec pager editor -filter fsmonitor -program -script askpass -rsh rsync-path")

// namesCommand reports whether an option, setting or variable holds a command.
func namesCommand(name string) bool {
	name = strings.ToLower(name)
	return slices.ContainsFunc(commandSuffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}

// optionCommands finds commands and queries given as the values of options.
func (w *walker) optionCommands(program string, args []word) (nested []inner) {
	for i, a := range args {
		if !strings.Contains(a.text, " ") {
			continue
		}
		name, value, inline := strings.Cut(a.text, "=")
		if !inline || strings.Contains(name, " ") {
			name, value = "", a.text
			if i > 0 {
				name = args[i-1].text
			}
		}
		value = strings.TrimPrefix(value, "exec=")
		if w.Revision > lexicon.Revision2 && strings.HasPrefix(value, ":!") { // vim
			value = value[1:]
		}
		switch {
		case lexicon.OneOf(name, "--sql --query --query-string --execute --statement -q -e --command") && startsQuery(value):
			nested = append(nested, inner{via: "database", language: "sql", code: literal(value)})
		case namesCommand(name), name == "--checkpoint-action", name == "--run",
			strings.HasPrefix(name, "-") && strings.HasSuffix(name, "c") && lexicon.OneOf(program, "su sg script vagrant nix-shell"),
			strings.HasSuffix(name, "I") && program == "tar", name == "-e" && lexicon.OneOf(program, "rsync xterm"),
			name == "-x" && program == "git", name == "-a" && program == "ansible",
			name == "-c" && strings.HasPrefix(value, "!"), name == "cmd.run", name == "ssh",
			name == "-C" && strings.HasPrefix(program, "fly"), strings.HasPrefix(name, "alias.") && strings.HasPrefix(value, "!"):
			nested = append(nested, inner{via: "option", language: "shell", code: literal(strings.TrimPrefix(value, "!"))})
		}
	}
	return nested
}
