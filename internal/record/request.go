package record

import (
	"strings"
	"time"

	"github.com/airlock/airlock/internal/shell"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Language says how a request's code runs: as a file with this name, given to Argv.
type Language struct {
	File string
	Argv []string
}

// LanguageNames lists the languages for people.
const LanguageNames = "python, javascript, bash, sh, go, ruby or perl"

// LanguageOf looks a language up by any of its usual names.
func LanguageOf(name string) (Language, bool) {
	switch strings.ToLower(name) {
	case "python", "python3", "py":
		return Language{"main.py", []string{"python3"}}, true
	case "javascript", "js", "node", "nodejs":
		return Language{"main.js", []string{"node"}}, true
	case "bash", "shell":
		return Language{"main.sh", []string{"bash"}}, true
	case "sh":
		return Language{"main.sh", []string{"sh"}}, true
	case "go", "golang":
		return Language{"main.go", []string{"go", "run"}}, true
	case "ruby":
		return Language{"main.rb", []string{"ruby"}}, true
	case "perl":
		return Language{"main.pl", []string{"perl"}}, true
	}
	return Language{}, false
}

// CommandLine writes any request as shell, for the classifier, the rules and people.
func CommandLine(q *pb.Request) string {
	if len(q.GetArgv()) > 0 {
		return shell.Join(q.Argv)
	}
	language, ok := LanguageOf(q.GetLanguage())
	if !ok || q.GetCode() == "" {
		return q.GetCommand()
	}
	flag := "-e"
	if program := language.Argv[0]; program == "python3" || strings.HasSuffix(program, "sh") {
		flag = "-c"
	}
	return language.Argv[0] + " " + flag + " " + shell.Quote(q.Code)
}

// MaxWait bounds how long one request may wait for a job.
const MaxWait = time.Hour

// Duration reads a request's field such as "30s". An empty one gives the fallback.
func Duration(field, value string, fallback time.Duration) (time.Duration, error) {
	if value == "" {
		return fallback, nil
	}
	d, err := time.ParseDuration(value)
	if err != nil || d < 0 {
		return 0, Refusal(pb.CodeInvalidRequest, `%s is %.40q, which is not a duration such as "30s" or "10m"`, field, value)
	}
	return d, nil
}

// Wait reads a request's wait, which is a minute unless it says otherwise.
func Wait(value string) (time.Duration, error) {
	d, err := Duration("wait", value, time.Minute)
	return min(d, MaxWait), err
}
