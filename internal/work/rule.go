package work

import pb "github.com/airlock/airlock/proto/airlock/v1"

// Rule is the rule on files that an activity met. The harm checks read it, and people read the detail.
type Rule string

const (
	// RuleDeny: the policy denies the path by its own name.
	RuleDeny Rule = "deny"
	// RuleDenyAbove: it denies a directory above the path, or what a link of another name leads to.
	RuleDenyAbove Rule = "deny_above"
	// RuleDenyListing: what was opened is the denied directory itself.
	RuleDenyListing Rule = "deny_listing"
	// RuleStartupFile: an allowed write to a start-up file in the agent's private HOME.
	RuleStartupFile Rule = "startup_file"
)

// RuleOf returns an activity's rule, which may be empty.
func RuleOf(a *pb.Activity) Rule { return Rule(a.GetRule()) }

// Denies reports whether the policy forbids the path, as opposed to merely not listing it.
func (r Rule) Denies() bool { return r == RuleDeny || r == RuleDenyAbove || r == RuleDenyListing }
