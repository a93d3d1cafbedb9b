package policy

import (
	"slices"
	"strings"

	"github.com/airlock/airlock/internal/tier"
)

// RefusesLiveInput says why the agent's jobs may have neither a terminal nor input that stays open, or returns "".
// Live input bypasses every check of a command's text, so a policy that relies on those checks must opt in.
func (p *Policy) RefusesLiveInput() string {
	const remedy = "; send the command without a terminal or live input, or have the operator set sandbox.live_input to true"
	switch set := p.Sandbox.LiveInput; {
	case set != nil && *set:
		return ""
	case set != nil:
		return "the policy allows no live input" + remedy
	case !p.Sandbox.Shell:
		return "the policy allows no shell, which typed input could get around" + remedy
	case slices.ContainsFunc(p.Rules, func(r Rule) bool { return r.Deny || p.Gate(tier.Of(r.Tier)) == GateDeny }):
		return "the policy has rules that deny commands, which typed input would get around" + remedy
	}
	return ""
}

// TierOfInput returns the tier that the rules give to typed lines, read roughly as a shell would. A rule that denies
// counts as critical: the job has had the line by now.
func (p *Policy) TierOfInput(lines string) tier.Tier {
	if len(p.Rules) == 0 {
		return tier.None
	}
	var commands [][]string
	for command := range strings.FieldsFuncSeq(unquote.Replace(lines), func(r rune) bool { return strings.ContainsRune("\n;&|()`", r) }) {
		commands = append(commands, strings.Fields(command))
	}
	deny, least, _ := p.MatchRules(lines, commands)
	if deny {
		return tier.Critical
	}
	return least
}

var unquote = strings.NewReplacer(`"`, "", "'", "")
