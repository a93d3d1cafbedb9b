package shell

import (
	"strings"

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
		return Join(q.Argv)
	}
	language, ok := LanguageOf(q.GetLanguage())
	if !ok || q.GetCode() == "" {
		return q.GetCommand()
	}
	flag := "-e"
	if program := language.Argv[0]; program == "python3" || strings.HasSuffix(program, "sh") {
		flag = "-c"
	}
	return language.Argv[0] + " " + flag + " " + Quote(q.Code)
}
