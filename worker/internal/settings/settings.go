// Package settings copies tools' settings for jobs, without their credentials.
//
// It goes by lines and names and parses no format, since a copy must keep all that its tool understands and this package does not.
package settings

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/secrets"
	"github.com/airlock/airlock/internal/text"
)

// withheld stands for a secret within a value. With it a private registry refuses the job, where without the line a public one would serve it.
const withheld = "withheld"

var (
	credentialKey = text.Pattern(`(?i)passw|passphrase|secret|credential|token|username|header|(auth|authident|key|pass|pw|pwd|otp|psk)$`)
	// hostKey names what a job has its own of: a way out, certificates and places to write.
	hostKey = text.Pattern(`(?i)^((https?[-_.]?|no[-_]?)?proxy(_servers)?|(ca|key|cert)(file|info)?|client[-_]cert|ssl_verify|` +
		`(global)?cache([-_]?(dir|folder))?|store-dir|localRepository|GO(PATH|MODCACHE|CACHE|CACHEPROG|TMPDIR|BIN))$`)
	// gradleKey is Gradle's own: build scripts read passwords from this file under any name.
	gradleKey = text.Pattern(`^(org\.gradle|kotlin|android)\.`)

	url      = text.Pattern(`\w+://[^\s"',<]*`)
	userInfo = text.Pattern(`(\w+://)[^/\s"'<]*@`)
	// key is a name before = or :, or a line's first word. A name after @ is an npm scope.
	key = text.Pattern(`(?:^|[^@\w.-])([\w.-]+)["']?\s*[=:]|^\s*["']?(?:\S*:)?([\w.-]+)["']?\s+\S`)

	emptySection = text.Pattern(`^\s*(\[[\w.-]+\]|(</?\w+/?>)+)\s*$`)
	xmlSecrets   = text.Pattern(`(?s)<!--.*?-->|<servers\b.*?</servers>|<proxies\b.*?</proxies>`)
	xmlElement   = text.Pattern(`(?s)<([\w.-]+)>(?:<!\[CDATA\[.*?\]\]>|[^<]*)</[\w.-]+>`)
)

func leftOut(name string) bool {
	return credentialKey().MatchString(name) || hostKey().MatchString(name)
}

// Clean returns what a job gets of a file of settings.
func Clean(name, text string) string {
	if path.Ext(name) == ".xml" {
		text = xmlElement().ReplaceAllStringFunc(xmlSecrets().ReplaceAllString(text, ""), func(element string) string {
			if leftOut(xmlElement().FindStringSubmatch(element)[1]) {
				return ""
			}
			return element
		})
	} else {
		text = cleanLines(text, path.Base(name) == "gradle.properties")
	}
	text = userInfo().ReplaceAllString(text, "$1")
	found := secrets.Values(name, []byte(text))
	if emptySection().MatchString(text) {
		found = nil // as a file of one word, it would count as a bare secret
	}
	for _, address := range url().FindAllString(text, -1) {
		found = append(found, secrets.Variables(map[string]string{"URL": address})...)
	}
	for _, value := range found {
		text = strings.ReplaceAll(text, value.After+value.Text, value.After+withheld)
	}
	return text
}

func cleanLines(text string, gradle bool) string {
	var kept strings.Builder
	// A value may go on in deeper lines, or until its brackets or quotes close.
	dropped, indent := "", 0
	for line := range strings.Lines(text) {
		body := strings.TrimLeft(line, " \t")
		switch deeper := len(line)-len(body) > indent; {
		case dropped != "" && (deeper || unfinished(dropped)):
			dropped += line
		case isComment(body):
		case gradle && !gradleKey().MatchString(body), slices.ContainsFunc(keys(body), leftOut):
			dropped, indent = line, len(line)-len(body)
		default:
			dropped = ""
			kept.WriteString(line)
		}
	}
	return kept.String()
}

func isComment(line string) bool { return strings.HasPrefix(line, "#") || strings.HasPrefix(line, ";") }

func keys(line string) (names []string) {
	for _, m := range key().FindAllStringSubmatch(url().ReplaceAllString(line, "-"), -1) {
		names = append(names, m[1]+m[2])
	}
	return names
}

func unfinished(value string) bool {
	count := func(s string) int { return strings.Count(value, s) }
	return count(`"""`)%2 == 1 || count("'''")%2 == 1 || count("= [")+count("= {") > count("]")+count("}") ||
		strings.HasSuffix(strings.TrimRight(value, "\r\n"), `\`)
}

var (
	// credentialHints spare most lines the expressions.
	credentialHints = strings.Fields("pass pw secret token psk key auth cred cookie _pat @")
	credentialPath  = text.Pattern(`(?i)/\.?([\w.-]*[._-])?(secrets?|credentials?|private)(\.d)?/|(htpasswd|\.keyring)$`)
	xmlComment      = text.Pattern(`(?s)<!--.*?-->`)
	setCredential   = text.Pattern(`(?i)(passw(or)?d|passphrase|pass|pwd?|secret|token|psk|(api|access|private|secret).?key)["']?(\s*[=:>]\s*|[ \t]+)["']?[^\s$<"']`)
)

// HasCredential reports whether a file of an unknown kind may hold one outside its comments. It errs towards yes.
func HasCredential(name, text string) bool {
	if secrets.SecretFile(name) || strings.ContainsRune(text, 0) || len(secrets.Kinds([]byte(text))) > 0 {
		return true
	}
	// A mounted secret is a bare value, which only its directory or its random look gives away.
	word := strings.TrimSpace(text)
	if credentialPath().MatchString(name) || !strings.ContainsAny(word, " \n") && len(secrets.Variables(map[string]string{"": word})) > 0 {
		return true
	}
	for line := range strings.Lines(xmlComment().ReplaceAllString(text, "")) {
		line = strings.TrimSpace(line)
		lower := strings.ToLower(line)
		hinted := slices.ContainsFunc(credentialHints, func(hint string) bool { return strings.Contains(lower, hint) })
		if hinted && !isComment(line) && (setCredential().MatchString(line) || secrets.Redact(line) != line) {
			return true
		}
	}
	return false
}

const maxFile = 1 << 20

// Copy returns a directory within dir that has clean copies of the files, which are given by their names there.
// It is named after what the originals hold, so it never changes under a running job, and is made only once.
func Copy(dir string, files map[string]string) (string, error) {
	sum, texts := sha256.New(), map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		// A job must do without a file that the user's own tool could not read either.
		if info, err := os.Stat(files[name]); err != nil || !info.Mode().IsRegular() || info.Size() > maxFile {
			continue
		}
		if data, err := os.ReadFile(files[name]); err == nil {
			texts[name] = string(data)
			_, _ = fmt.Fprintf(sum, "%q %q\n", name, data)
		}
	}
	copies := filepath.Join(dir, fmt.Sprintf("%.8x", sum.Sum(nil)))
	if _, err := os.Stat(copies); err == nil {
		return copies, nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	draft, err := os.MkdirTemp(dir, "draft")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(draft) }()
	for name, text := range texts {
		file := filepath.Join(draft, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(Clean(name, text)), 0o600))
	}
	if err == nil {
		if err = os.Rename(draft, copies); errors.Is(err, os.ErrExist) {
			err = nil // another job made them meanwhile
		}
	}
	return copies, err
}
