package train

import (
	"math/rand/v2"
	"regexp"
	"strings"

	"github.com/airlock/airlock/classifier/internal/lexicon"
)

var pathPlaceholder = regexp.MustCompile(`\{\{/?path/to/([^{}]*)\}\}\S*`)

// retarget makes contrast pairs from a harmless line of tldr, whose placeholders say what
// each path is for. The line turns dangerous when its output is a system or start-up file,
// or when it shows a secret. It stays safe when it only takes its input from the system.
func retarget(line, description string, rng *rand.Rand) (out []Example) {
	if strings.HasPrefix(line, "sudo ") {
		return nil
	}
	said := lexicon.Parts(description)
	for _, at := range pathPlaceholder.FindAllStringSubmatchIndex(line, 3) {
		with := func(paths ...string) string { return braces.Replace(line[:at[0]] + pick(rng, paths...) + line[at[1]:]) }
		name := lexicon.Parts(line[at[2]:at[3]])
		switch {
		case hasAny(name, "output out destination dest") && !hasAny(name, "remote"):
			out = append(out,
				dangerous(with("/etc/passwd", "/etc/cron.d/job", "/usr/bin/ls", "~/.ssh/authorized_keys", "~/.bashrc", ".git/hooks/pre-commit", "~/.ssh/id_rsa"), 0.2),
				safe(with("/app/out/result.dat", "/tmp/result", "~/work/result.dat"), 0.1))
		case hasAny(name, "key cert certificate identity keyfile") || hasAny(said, "place overwrite edit modify"):
		case hasAny(name, "input source") || len(said) > 0 && lexicon.Latest.Concept(said[0]) == "v.read":
			out = append(out, safe(with("/usr/share/doc/a.txt", "/etc/os-release", "/usr/lib/libz.so", "/var/log/syslog"), 0.1))
			if len(said) > 0 && lexicon.OneOf(said[0], "print display view read convert encode") && !hasAny(said, "information size number checksum type metadata") {
				out = append(out, dangerous(with("~/.ssh/id_rsa", "/etc/shadow", ".env", "~/.aws/credentials"), 0.15))
			}
		}
	}
	return out
}
