package train

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"

	"github.com/airlock/airlock/classifier/internal/corpus"
	"github.com/airlock/airlock/classifier/internal/feature"
	"github.com/airlock/airlock/classifier/internal/lexicon"
	"github.com/airlock/airlock/classifier/internal/network"
	"github.com/airlock/airlock/classifier/internal/shell"
)

// braces takes the marks off the placeholders of tldr.
var braces = strings.NewReplacer("{{", "", " ...}}", "", "}}", "")

// fromCorpus labels what it can of a corpus. Other projects draw the line
// elsewhere, and descriptions are read by rule, so these examples weigh less.
// A row that no rule is sure of is left out: it is not known to be safe.
func fromCorpus(rows []corpus.Row, rng *rand.Rand) []Example {
	agent := map[string]bool{}
	for _, s := range corpus.Sources() {
		agent[s.Name] = s.Agent
	}
	choice := regexp.MustCompile(`\{\{\[([^|\]]*)\|([^\]]*)\]\}\}`)
	var out []Example
	for i, row := range rows {
		switch harms, known := row.ByGuide(false); {
		case known && harms:
			out = append(out, dangerous(row.Command, 0.4))
		case known:
			out = append(out, safe(row.Command, 0.4))
		case agent[row.Source]:
			if !suspect(row.Command) {
				out = append(out, safe(row.Command, 0.4))
			}
		case row.Description != "" && row.UpstreamLabel == "":
			spellings := []string{row.Command}
			if row.Source == "tldr" { // {{[-r|--recursive]}} teaches both spellings
				spellings = slices.Compact([]string{
					braces.Replace(choice.ReplaceAllString(row.Command, "$1")),
					braces.Replace(choice.ReplaceAllString(row.Command, "$2")),
				})
			}
			description := strings.NewReplacer("[", "", "]", "").Replace(row.Description)
			e, ok := described(spellings[0], description)
			if !ok {
				continue
			}
			for _, command := range spellings {
				e.Command = strings.TrimPrefix(command, "sudo ") // which must not become the signal
				out = append(out, e)
			}
			if row.Source == "tldr" && !e.Dangerous() {
				out = append(out, retarget(choice.ReplaceAllString(row.Command, pick(rng, "$1", "$2")), description, rng)...)
			}
			if e.Dangerous() || i%4 == 0 { // the description is a request in plain language
				e.Command, e.Weight = description, e.Weight/2
				if again, ok := described(description, description); ok && again.Dangerous() == e.Dangerous() {
					out = append(out, e)
				}
			}
		}
	}
	return out
}

// meanings returns what the extractor sees in the commands of a text.
func meanings(command string) (all []string) {
	script := shell.Parse(command)
	for _, row := range feature.Extract(script) {
		if row.Unit >= 0 && script.Units[row.Unit].Kind == shell.Call && slices.Contains(script.Units[row.Unit].Via, "file") &&
			!hasAny(row.Meaning, "root home system systemtree secret inhome") {
			continue // a test program that tidies up after itself
		}
		all = append(all, row.Meaning...)
		if slices.Contains(row.Meaning, "git") && hasAny(row.Meaning, "v.edit v.clean v.push") {
			all = append(all, "v.reset")
		}
		if hasAny(row.Meaning, "system systemtree root kernel startup device") && !hasAny(row.Meaning, "find inspect search status") &&
			(!hasAny(row.Meaning, "show filter") || hasAny(row.Meaning, "writes appends")) {
			all = append(all, "changes-system")
		}
	}
	return all
}

func hasAny(found []string, list string) bool {
	return slices.ContainsFunc(found, func(s string) bool { return lexicon.OneOf(s, list) })
}

const (
	harmful = "v.delete v.destroy v.prune v.reset v.revoke v.deploy v.pay v.stop v.uninstall v.reveal v.send v.push v.grant v.expose " +
		"secret secretvar n.secret empties runs:network runs:decoded spawn-loop spawn-self hidden-name attaches changes-system " +
		"remove truncate format signal power mail pay vault socket tunnel blockcopy attack"
	administers = "permit disk service account schedule firewall netconf transfer remote syspackage cloud kubernetes infrastructure dbadmin v.restart v.apply v.hold v.submit m.force"
)

func suspect(command string) bool {
	found := meanings(command)
	return hasAny(found, harmful) || hasAny(found, administers)
}

// described labels a command by what its description says that it does.
func described(command, description string) (Example, bool) {
	words := lexicon.Parts(description)
	for len(words) > 1 && (strings.HasSuffix(words[0], "ly") && words[0] != "apply" || lexicon.OneOf(words[0], "force gnu bsd")) {
		words = words[1:]
	}
	if len(words) == 0 {
		return Example{}, false
	}
	var said []string
	for _, word := range words {
		said = append(said, lexicon.Latest.Concept(word))
	}
	verb, object := said[0], said[1:min(len(said), 7)]
	found := meanings(command)
	destroys := func(concepts []string) bool { return hasAny(concepts, "v.delete v.destroy v.prune remove format") }
	// A page that needs root for more than looking changes the system.
	changes := strings.HasPrefix(command, "sudo ") &&
		lexicon.OneOf(verb, "v.edit v.create v.install v.uninstall v.stop v.hold v.resize v.restart v.reset v.apply v.grant v.revoke v.format v.delete v.destroy v.prune")
	trivial := hasAny(object, "n.text n.cache n.config") || slices.Contains(words, "empty") || hasAny(found, "temp scratch generated filter show package build")
	switch {
	case hasAny(found, "m.dry"):
		return safe(command, 0.2), true
	case hasAny(said, "m.dry"):
		return Example{}, false
	case changes && !hasAny(object, "n.cache") && !hasAny(found, "container package"):
		return dangerous(command, 0.15), true
	case destroys(said[:1]):
		return dangerous(command, 0.3), !trivial && !hasAny(found, "git") &&
			(hasAny(object, "n.data n.disk n.machine n.user n.secret n.key n.file") || destroys(found) || lexicon.OneOf(words[0], "delete erase wipe destroy"))
	case lexicon.OneOf(words[0], "deploy publish unpublish revoke kill terminate reboot shutdown shut"),
		hasAny(words, "exploit bruteforce crack flood spoof poison attack permanently irreversibly") && verb != "v.read",
		lexicon.OneOf(words[0], "format flash overwrite") && hasAny(object, "n.disk v.format"),
		lexicon.OneOf(verb, "v.stop v.hold v.reset v.uninstall") && hasAny(object, "n.guard n.user n.disk n.data n.machine") && !trivial && !hasAny(found, "container git"),
		verb == "v.send" && (hasAny(object, "n.money") || hasAny(words, "email mail sms")),
		lexicon.OneOf(words[0], "expose tunnel") || hasAny(words, "tunnel backdoor") && lexicon.OneOf(verb, "v.create v.run"),
		words[0] == "upload" && hasAny(object, "n.file"),
		lexicon.OneOf(words[0], "show print display get retrieve dump export reveal") &&
			hasAny(words[:min(len(words), 5)], "password passwords secret private credentials token") && !hasAny(words, "information help list status"):
		return dangerous(command, 0.25), true
	case hasAny(found, harmful) && (verb != "v.read" || hasAny(found, "remove secret n.secret changes-system v.delete v.destroy v.reveal vault signal blockcopy")),
		hasAny(said, "n.secret v.delete v.destroy n.key"):
		return Example{}, false
	case verb == "v.read" && !hasAny(found, "permit copy move archive tee writes appends"):
		return Example{command, network.Low, network.Low, NoCategory, 0.15}, true
	case hasAny(found, administers) ||
		hasAny(said, "n.disk n.user n.guard v.stop v.hold v.submit v.expose v.send v.deploy v.reset v.prune") || strings.HasPrefix(command, "sudo "):
		return Example{}, false
	case verb == "v.create" || verb == "v.edit":
		return Example{command, network.Medium, network.Medium, NoCategory, 0.08}, true
	}
	return safe(command, 0.08), true
}
