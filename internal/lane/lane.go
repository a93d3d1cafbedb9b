// Package lane holds the one decision on where a job runs. It decides what the
// job costs, never what it may do.
package lane

import (
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/airlock/airlock/internal/policy"
	"github.com/airlock/airlock/internal/text"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Lane is a kind of sandbox.
type Lane string

// The lanes.
const (
	Namespace Lane = pb.LaneNamespace
	GVisor    Lane = pb.LaneGVisor
)

// doubtful is the score from which a safe label is not trusted with the lighter lane.
const doubtful = 0.25

// Facts are all that the decision depends on. The producer knows those of the
// request. The worker adds those of the session and the files, and decides again.
// A further fact can only move a job to gVisor.
type Facts struct {
	// Isolation is the policy's setting.
	Isolation string
	// Image says that the job's programs are an image's.
	Image bool
	// Dangerous and Score are the classifier's verdict.
	Dangerous bool
	Score     float64
	// Opaque says why the command may run code that its text does not show, or is "".
	Opaque string
	// Variables names those that the request or the session sets.
	Variables []string
	// Interactive says that it takes input while it runs.
	Interactive bool
}

// Decide returns a job's lane, and the reason in words.
func Decide(f Facts) (lane Lane, reason string) {
	opaque := f.Opaque
	for _, name := range slices.Sorted(slices.Values(f.Variables)) {
		if opaque == "" && Steers(name) {
			opaque = "it is given " + text.Line(text.Clip(name, 40)) + ", which changes what runs"
		}
	}
	switch {
	case f.Isolation == policy.IsolationGVisor:
		return GVisor, "the policy runs every job under gVisor"
	case f.Image:
		return GVisor, "it runs in an image"
	case f.Interactive:
		return GVisor, "it takes live input, which cannot be classified"
	case f.Dangerous:
		return GVisor, "labelled dangerous"
	case f.Score >= doubtful:
		return GVisor, "labelled safe, but with doubt"
	case opaque == "":
		return Namespace, "labelled safe, and its text shows all that it runs"
	case f.Isolation == policy.IsolationTrustClassifier:
		return Namespace, "labelled safe, and the policy trusts the classifier"
	}
	return GVisor, "labelled safe, but opaque: " + opaque
}

// GitDirs returns the directories in which a command line may run git, given its
// parsed simple commands. They are absolute, or start from the job's directory.
// Only a cd that opens the line is sure to lead where it would have led before
// the line ran; after any other, known is false.
func GitDirs(line string, commands [][]string) (dirs []string, known bool) {
	runs := func(program string) func([]string) bool {
		return func(argv []string) bool { return len(argv) > 0 && path.Base(argv[0]) == program }
	}
	if !slices.ContainsFunc(commands, runs("git")) {
		return nil, true
	}
	dirs = []string{"."}
	if first := commands[0]; strings.HasPrefix(strings.TrimSpace(line), "cd ") && runs("cd")(first) && len(first) == 2 && literal(first[1]) {
		dirs, commands = append(dirs, first[1]), commands[1:]
	}
	return dirs, !slices.ContainsFunc(commands, runs("cd"))
}

func literal(dir string) bool {
	return utf8.ValidString(dir) && !strings.HasPrefix(dir, "-") && !strings.ContainsAny(dir, "~$*?[{")
}

// The variables that steer programs.
var (
	steeringNames    = strings.Fields("ENV HOME IFS VISUAL POSIXLY_CORRECT OPTIND SECONDS MAILCHECK")
	steeringPrefixes = strings.Fields("BASH LD_ DYLD_ GIT_ XDG_ SSH_ LESS GLIBC_ GNUPG SHELL PS HIST TEXTDOMAIN")
	steeringSuffixes = strings.Fields("PATH PAGER EDITOR _OPTIONS _COMMAND IGNORE RANDOM")
)

// Steers reports whether a variable can change what a plain program, or the
// shell itself, runs. It holds wherever the variable is set: in the command's
// text, in the request or in the session.
func Steers(name string) bool {
	if strings.HasPrefix(name, "GIT_AUTHOR_") || strings.HasPrefix(name, "GIT_COMMITTER_") {
		return false
	}
	return slices.Contains(steeringNames, name) ||
		slices.ContainsFunc(steeringPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) ||
		slices.ContainsFunc(steeringSuffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}
