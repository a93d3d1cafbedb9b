package policy

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/tier"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// Rule denies the commands that it matches, or raises their tier.
type Rule struct {
	// Exactly one of Match and Regex is set. Match is a program and words that
	// must be among its arguments; Regex is searched for in the text.
	Match, Regex string
	// Exactly one of Deny and Tier is set.
	Deny bool
	Tier string
	// Reason is told to the agent.
	Reason string

	words []string
	regex *regexp.Regexp
}

// String names the rule in a message.
func (r Rule) String() string {
	if r.Reason == "" {
		return cmp.Or(r.Match, r.Regex)
	}
	return fmt.Sprintf("%s (%s)", cmp.Or(r.Match, r.Regex), r.Reason)
}

var ruleCodec = func() codec[Rule] {
	c := object(finishRule,
		key("match", func(r *Rule) *string { return &r.Match }, anyText, "A program, then words that must all be among its arguments. * stands for any text."),
		key("regex", func(r *Rule) *string { return &r.Regex }, anyText, "An RE2 expression to search for in the command's text."),
		key("deny", func(r *Rule) *bool { return &r.Deny }, boolean, "Refuse the command without running it."),
		key("tier", func(r *Rule) *string { return &r.Tier }, oneOf(pb.TierMedium, pb.TierHigh, pb.TierCritical), "The lowest tier that the job can have."),
		key("reason", func(r *Rule) *string { return &r.Reason }, anyText, "What the agent is told."),
	)
	read := c.read
	c.read = func(v value, into *Rule) *Error {
		if v.blank() {
			return v.want("a rule")
		}
		return read(v, into)
	}
	c.schema["type"] = "object"
	c.schema["allOf"] = []schema{
		{"oneOf": []schema{{"required": []string{"match"}}, {"required": []string{"regex"}}}},
		{"oneOf": []schema{{"required": []string{"tier"}}, {"required": []string{"deny"}, "properties": schema{"deny": schema{"const": true}}}}},
	}
	return c
}()

func finishRule(v value, r *Rule, given map[string]value) *Error {
	r.words = strings.Fields(r.Match)
	switch {
	case (len(r.words) == 0) == (r.Regex == "") || r.Match != "" && r.Regex != "":
		return v.fault("a rule needs exactly one of match and regex")
	case r.Deny == (r.Tier != ""):
		return v.fault("a rule needs exactly one of deny: true and tier")
	case len(r.Match)+len(r.Regex) > 1024:
		return v.fault("the pattern is longer than 1024 bytes; split it into several rules")
	case slices.ContainsFunc(r.words, func(word string) bool { return slices.Contains([]string{"|", "||", "&&", ";", ">", ">>"}, word) }):
		return given["match"].fault("match sees one simple command at a time; use regex for pipes and redirections")
	case r.Regex != "":
		var err error
		if r.regex, err = regexp.Compile(r.Regex); err != nil {
			return given["regex"].fault("%v", err)
		}
	}
	return nil
}

// MatchRules applies the rules to a command: its text, and the argv of each
// simple command found in it. A denial wins, and otherwise the highest tier.
// rule names the one that decided. With no match, there is neither tier nor rule.
func (p *Policy) MatchRules(command string, commands [][]string) (deny bool, least tier.Tier, rule string) {
	for _, r := range p.Rules {
		switch {
		case !r.Deny && tier.Of(r.Tier) <= least, !r.matches(command, commands):
		case r.Deny:
			return true, tier.None, r.String()
		default:
			least, rule = tier.Of(r.Tier), r.String()
		}
	}
	return false, least, rule
}

// wrappers run a command that is among their arguments.
var wrappers = []string{
	"builtin", "busybox", "chroot", "command", "doas", "env", "exec", "flock", "ionice", "nice", "nohup",
	"npx", "setsid", "stdbuf", "sudo", "time", "timeout", "watch", "xargs",
}

func (r Rule) matches(command string, commands [][]string) bool {
	if r.regex != nil {
		// The joined argv is the command without its quoting.
		return r.regex.MatchString(command) ||
			slices.ContainsFunc(commands, func(argv []string) bool { return r.regex.MatchString(strings.Join(argv, " ")) })
	}
	return slices.ContainsFunc(commands, func(argv []string) bool {
		for i, program := range argv {
			if wildcard(r.words[0], program) || wildcard(r.words[0], path.Base(program)) {
				return !slices.ContainsFunc(r.words[1:], func(word string) bool { return !hasArgument(argv[i+1:], word) })
			}
			if !slices.Contains(wrappers, path.Base(argv[0])) {
				break
			}
		}
		return false
	})
}

// hasArgument also finds --name in --name=value, and -rf in -fr or -r -f.
func hasArgument(args []string, word string) bool {
	if slices.ContainsFunc(args, func(arg string) bool {
		return wildcard(word, arg) || strings.HasPrefix(word, "-") && strings.HasPrefix(arg, word+"=")
	}) {
		return true
	}
	return shortFlags(word) && !strings.ContainsFunc(word[1:], func(letter rune) bool {
		return !slices.ContainsFunc(args, func(arg string) bool { return shortFlags(arg) && strings.ContainsRune(arg, letter) })
	})
}

func shortFlags(word string) bool {
	return len(word) > 1 && word[0] == '-' &&
		!strings.ContainsFunc(word[1:], func(r rune) bool { return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') })
}

// wildcard matches s to a pattern in which * is any text, slashes included.
func wildcard(pattern, s string) bool {
	head, pattern, wild := strings.Cut(pattern, "*")
	s, ok := strings.CutPrefix(s, head)
	if !ok || !wild {
		return ok && s == ""
	}
	for {
		part, rest, more := strings.Cut(pattern, "*")
		if !more {
			return strings.HasSuffix(s, part)
		}
		if _, s, ok = strings.Cut(s, part); !ok {
			return false
		}
		pattern = rest
	}
}
