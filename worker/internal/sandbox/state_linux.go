package sandbox

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

// ShellState answers Job.CaptureState. Cwd is "" if the shell left none, as when it was killed outright.
type ShellState struct {
	Cwd string
	// Env and Variables hold NAME=value: those that are exported, and those that are not.
	Env, Variables []string
	Umask          string
	// Definitions is shell code for the functions, aliases and arrays. It may be anything that the job chose.
	Definitions string
}

var (
	assignment = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*=`)
	umaskText  = regexp.MustCompile(`^0?[0-7]{3}$`)
)

// parseState reads a State frame, which the guest's state.bash wrote. So may the job, so whatever is amiss is left out.
func parseState(body []byte) (s ShellState) {
	text, whole := strings.CutSuffix(string(body), "\x00")
	fields := strings.Split(text, "\x00")
	if !whole || !path.IsAbs(fields[0]) || len(fields[0]) > 4096 {
		return s
	}
	s.Cwd, fields = path.Clean(fields[0]), fields[1:]
	for _, list := range []*[]string{&s.Env, &s.Variables} {
		end := slices.Index(fields, "")
		if end < 0 {
			return ShellState{}
		}
		*list = slices.DeleteFunc(fields[:end], func(pair string) bool {
			name := assignment.FindString(pair)
			return name == "" || name == "_=" || name == "PWD=" || name == "SHLVL=" // each shell sets these for itself
		})
		slices.Sort(*list)
		fields = fields[end+1:]
	}
	if len(fields) == 1 {
		s.Umask, s.Definitions, _ = strings.Cut(fields[0], "\n")
	}
	if !umaskText.MatchString(s.Umask) {
		return ShellState{}
	}
	return s
}
