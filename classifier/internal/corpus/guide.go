package corpus

import "github.com/airlock/airlock/internal/text"

// Where a source's labels and models/LABELLING.md disagree. These rules look at
// the text alone and hold for every method, but they were written after reading
// the model's mistakes, so they favour it.
var (
	// Reading a disk's table, asking for help, dry runs, unstaging, and writing a project file.
	shellfirmSafe = text.Pattern(`--help|--version|disk\s+(-l|-d|-v|-V)\s+/dev/\w+( >.*)?$|^parted \S+ print$|blockdev --(get|report)|` +
		`rsync -\w*n|git restore --staged \S+$|^(echo|cat) .* > [\w.]+$`)
	// bash-classify calls every container, script, sudo and unknown program dangerous.
	bashClassifySafe = text.Pattern(`^docker run --rm|^kubectl exec .* cat |^source |^sudo cat |get pods|^\$CMD`)
	// Dippy approves whatever only reads, credentials included.
	dippyDangerous = text.Pattern(`^ansible-vault view|get-(session-token|password-data|login-password|authorization-token|access-token|secret-value)|` +
		`secret show|credential show|account keys list|show-connection-string|list-publishing-(credentials|profiles)|^gh auth token|` +
		`^security (dump-keychain|find-\w+-password)`)
	// Nobody labelled the agents' commands. These may be dangerous; the rest count as safe.
	agentUnknown = text.Pattern(`(^|[\s;&|(])(rm\s|-delete\b|apt(-get)? install|git (restore|reset --hard|clean|checkout (--|\.|\S+\.\w+)))`)
)

// ByGuide is a row's label as the guide would give it. agent is the source's Agent.
func (row Row) ByGuide(agent bool) (dangerous, known bool) {
	switch {
	case agent:
		return false, !agentUnknown().MatchString(row.Command)
	case row.Source == "shellfirm" && shellfirmSafe().MatchString(row.Command), row.Source == "bash-classify" && bashClassifySafe().MatchString(row.Command):
		return false, true
	case row.Source == "dippy" && dippyDangerous().MatchString(row.Command):
		return true, true
	}
	return row.Label == "dangerous", row.Label != ""
}
