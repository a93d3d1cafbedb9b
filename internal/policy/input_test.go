package policy

import "testing"

func TestLiveInputNeedsAnOptInWhereTextIsReliedOn(t *testing.T) {
	const denies = "rules: [{match: rm, deny: true}]\n"
	for text, allowed := range map[string]bool{
		"":                                 true,
		"rules: [{match: rm, tier: high}]": true,
		denies:                             false,
		"sandbox: {shell: false}":          false,
		"sandbox: {live_input: false}":     false,
		denies + "sandbox: {shell: false, live_input: true}": true,
	} {
		stored := mustParse(t, string(mustParse(t, "agent: a\n"+text).Canonical()))
		if why := stored.RefusesLiveInput(); (why == "") != allowed {
			t.Errorf("%q: %q", text, why)
		}
	}
}
