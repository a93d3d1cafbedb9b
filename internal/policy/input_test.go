package policy

import "testing"

func TestLiveInputNeedsAnOptInWhereTextIsReliedOn(t *testing.T) {
	const denies = "rules: [{match: rm, deny: true}]\n"
	for text, allowed := range map[string]bool{
		"":                                 true,
		"rules: [{match: rm, tier: high}]": true,
		denies:                             false,
		"rules: [{match: rm, tier: high}]\napprovals: {high: deny}": false,
		"sandbox: {shell: false}":                                   false,
		"sandbox: {live_input: false}":                              false,
		denies + "sandbox: {shell: false, live_input: true}":        true,
	} {
		stored := mustParse(t, string(mustParse(t, "agent: a\n"+text).Canonical()))
		if why := stored.RefusesLiveInput(); (why == "") != allowed {
			t.Errorf("%q: %q", text, why)
		}
	}
}

func TestRulesRaiseTheTierOfTypedLines(t *testing.T) {
	p := mustParse(t, "agent: a\nrules: [{match: git push, tier: high}, {match: terraform destroy, deny: true}]")
	for lines, want := range map[string]string{"ls\necho git push": "", "cd x && git 'push'": "high", "ls\nterraform destroy": "critical"} {
		if got := p.TierOfInput(lines).String(); got != want {
			t.Errorf("%q: %q", lines, got)
		}
	}
}
